// The moments of a whole batch, from the shares of the processes that each have part of it.
//
// A thread takes a channel. The order is that of the processes, so all of them get the same bits.
#include "batch_norm/share.h"
#include "norm/statistics.h"

struct Args {
  Shares shares;
  Merged merged;
  Count count;  // one for each channel
  Index processes;
  Index channels;
};

KERNEL merge_shares(const Args a) {
  for (Index tile = blockIdx.x; tile * THREADS < a.channels; tile += gridDim.x) {
    const Index channel = tile * THREADS + Index(threadIdx.x);
    if (channel >= a.channels) return;
    Moments all{};
    for (Index p = 0; p < a.processes; ++p) {
      all = Merge{}(all, read_share<Moments>(a.shares, channel, p));
    }
    write_share(a.merged, channel, all);
    a.count.set(channel, all.count);
  }
}
