// Batch norm forward (formula in forward.h), in one launch, for channels that fit in the caches.
//
// A block takes a whole channel, or a strip of neighbouring ones, and goes over it twice. Reads x
// twice, the second time mostly from the caches, and writes y once.
#include "batch_norm/forward.h"
#include "reductions/norm/streamed_moments.h"

struct Args : Forward {
  Split whole;
};

using ChannelWalk = Walk<ACROSS, LANES, VEC, UNROLL>;

KERNEL normalize_in_cache(const Args a) {
  auto& affines = shared_memory<Affine[ChannelWalk::STRIP]>();
  for_each_tile<ChannelWalk, FORWARDS, OVERSIZED>(a.whole, [&](const ChannelWalk& walk) {
    const auto load = [&](At at) { return a.x.load<VEC>(at); };
    const auto finish = [&](Index channel, const Moments& moments) {
      const Statistics statistics = moments.statistics(a.population);
      affines[channel % ChannelWalk::STRIP] = a.affine(channel, statistics);
      a.save(channel, statistics);
    };
    walk.reduce(streamed_moments(walk, load), Merge{}, finish);
    a.write_tile(walk, walk.collect(affines));
  });
}
