// Moves running statistics towards the average of some samples' means and unbiased variances:
//
//   running = (1 - momentum) * running + momentum * average
//
// The momentum and the count may be on the device, where the host would have to wait for them.
// A thread takes a channel.
#include "batch_norm/running.h"
#include "common/view.h"

struct Args {
  Mean mean;  // samples by channels
  Variance variance;
  Count count;  // the number of values in each mean
  Momentum momentum;
  RunningMean running_mean;
  RunningVariance running_variance;
  Index samples;
  Index channels;
};

KERNEL update_running(const Args a) {
  for (Index tile = blockIdx.x; tile * THREADS < a.channels; tile += gridDim.x) {
    const Index channel = tile * THREADS + Index(threadIdx.x);
    if (channel >= a.channels) return;
    const Real count = a.count.read<1>({0, channel})[0], momentum = a.momentum.read<1>({0, 0})[0];
    if (count == 0) continue;  // an empty batch changes nothing

    Real mean = 0, variance = 0;
    for (Index sample = 0; sample < a.samples; ++sample) {
      mean += a.mean.read<1>({sample, channel})[0] / a.samples;
      const Real own = a.variance.read<1>({sample, channel})[0];
      variance = exact_sum(variance, exact_quotient(own, Real(a.samples)));
    }
    if (count > 1) variance *= count / (count - 1);
    a.running_mean.set(channel, blend(a.running_mean.get(channel), mean, momentum));
    a.running_variance.set(channel, blend(a.running_variance.get(channel), variance, momentum));
  }
}
