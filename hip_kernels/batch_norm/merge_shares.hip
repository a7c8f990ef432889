// The statistics of a whole batch, from the shares of the processes that each have part of it.
//
// A thread takes a channel. Means are measured from one of them, so a large one cancels exactly,
// and the order is that of the processes, so all of them get the same bits.
#include "batch_norm/share.h"

struct Args {
  Shares shares;
  Count count;  // from here on, one for each channel
  Mean mean;
  Variance variance;
  Index processes;
  Index channels;
};

KERNEL merge_shares(const Args a) {
  for (Index tile = blockIdx.x; tile * THREADS < a.channels; tile += gridDim.x) {
    const Index channel = tile * THREADS + Index(threadIdx.x);
    if (channel >= a.channels) return;
    const auto share = [&](Index p) { return read_share<ChannelShare>(a.shares, channel, p); };

    Real count = 0, pivot = 0, largest = 0;
    for (Index p = 0; p < a.processes; ++p) {
      const ChannelShare own = share(p);
      count += own.count;
      if (own.count > largest) largest = own.count, pivot = own.mean;
    }
    Real rest = 0, variance = 0;
    for (Index p = 0; p < a.processes; ++p) {
      const ChannelShare own = share(p);
      if (own.count > 0) rest += own.count / count * (own.mean - pivot + own.rest);
    }
    for (Index p = 0; p < a.processes; ++p) {
      const ChannelShare own = share(p);
      const Real weight = own.count / count, distance = own.mean - pivot + own.rest - rest;
      // A share of a small variance may be denormal, and the exact operations keep it.
      const Real between = exact_product(weight * distance, distance);
      const Real share = exact_sum(exact_product(weight, own.variance), between);
      if (own.count > 0) variance = exact_sum(variance, share);
    }
    a.count.set(channel, count);
    a.mean.set(channel, pivot + rest);
    // An infinite variance would pass for a result, since it normalizes everything to 0.
    a.variance.set(channel, variance == math::top() ? variance * 0 : variance);
  }
}
