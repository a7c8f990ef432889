// Batch norm forward (formula in forward.h), for any size and either order of channels.
//
// Each channel is split among as many blocks as fill the GPU, in three launches. Reads x twice and
// writes y once. Under global statistics only the last launch reads x.
#include "batch_norm/forward.h"
#include "norm/streamed_moments.h"

struct Args : Forward {
  Moments* partials;  // [part][channel]
  Affine* affines;    // [channel]
  Split reduce;
  Split finish;
  Split apply;
};

using ChannelWalk = Walk<CHANNELS_LAST, LANES, VEC, BATCH>;

KERNEL partial_moments(const Args a) {
  stream_moments<ChannelWalk>(a.reduce, a.population, a.partials,
                              [&](At at) { return a.x.load<VEC>(at); });
}

KERNEL finish_statistics(const Args a) {
  finish_partials(a.finish, a.partials, Merge{}, [&](Index channel, const Moments& moments) {
    if constexpr (GLOBAL_STATISTICS) {
      a.save(channel, a.given_statistics(channel));
    } else {
      const Statistics statistics = moments.statistics(a.population);
      a.affines[channel] = a.affine(channel, statistics);
      a.save(channel, statistics);
    }
  });
}

KERNEL normalize(const Args a) {
  for_each_tile_backwards<ChannelWalk>(a.apply, [&](const ChannelWalk& walk) {
    if (!walk.has_work()) return;
    const auto affines = vec_of<ChannelWalk::GROUPS>([&](int i) {
      const Index channel = walk.group + i;
      return GLOBAL_STATISTICS ? a.affine(channel, a.given_statistics(channel))
                               : a.affines[channel];
    });
    walk.each([&](At at) { return a.load(at); },
              [&](At at, const Inputs& in) { a.write_result(at, in, affines); });
  });
}
