// The moments of a whole batch, from the local moments of the processes that each have part of it.
//
// A thread takes a channel. The order is that of the processes, so all of them get the same bits.
#include "batch_norm/exchange.h"
#include "reductions/norm/statistics.h"

static_assert(sizeof(Moments) == MOMENTS_VALUES * sizeof(Real), "the tables have other rows");

struct Args {
  AllMoments all_moments;
  Merged merged;
  Count count;  // one for each channel
  Index processes;
  Index channels;
};

KERNEL merge_moments(const Args a) {
  for (Index tile = blockIdx.x; tile * THREADS < a.channels; tile += gridDim.x) {
    const Index channel = tile * THREADS + Index(threadIdx.x);
    if (channel >= a.channels) return;
    Moments all{};
    for (Index p = 0; p < a.processes; ++p) {
      all = Merge{}(all, read_sent<Moments>(a.all_moments, channel, p));
    }
    write_sent(a.merged, channel, all);
    a.count.set(channel, all.count);
  }
}
