// Batch norm backward (formulas in backward.h), in one launch, for channels that fit in the caches.
//
// A block takes a whole channel, or a strip of neighbouring ones, and goes over it twice. Reads x
// and dy twice, the second time mostly from the caches, and writes dx once.
#include "batch_norm/backward.h"

struct Args : Backward {
  Split whole;
};

using ChannelWalk = Walk<ACROSS, LANES, VEC, UNROLL, true>;

KERNEL gradients_in_cache(const Args a) {
  auto& summaries = shared_memory<ChannelSummary[ChannelWalk::STRIP]>();
  for_each_tile<ChannelWalk, FORWARDS, OVERSIZED>(a.whole, [&](const ChannelWalk& walk) {
    const auto channel = [&](int i) { return walk.segment + i; };
    walk.reduce(a.sum_tile(walk, channel), Add{}, [&](Index c, const Shrunk<Sums>& total) {
      summaries[c % ChannelWalk::STRIP] = a.summarize(c, total, a.inverse_count);
      a.save(c, total, a.inverse_count);
    });
    __syncthreads();
    if (!walk.has_work()) return;
    a.write_tile(walk, [&](int i) { return summaries[walk.segment % ChannelWalk::STRIP + i]; });
  });
}
