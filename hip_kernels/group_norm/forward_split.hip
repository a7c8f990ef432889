// Group norm forward, for large groups and either order of channels. For each group of a sample,
//
//   y = convert(epilogue(scale * (x - mean) / sqrt(variance + eps) + shift))
//
// The walks are batch norm's, with a column for each channel of each sample. The launch between
// them combines a group's columns, so packs need not line up with groups. Reads x twice and writes
// y once. Under global statistics only the last launch reads x.
#include "layer_norm/forward.h"
#include "reductions/finish.h"
#include "reductions/fold.h"
#include "reductions/norm/affine.h"
#include "reductions/norm/streamed_moments.h"

using Partials = Scratch<Moments>;
using StatisticsList = Scratch<Statistics>;

struct Args : Forward {
  Partials partials;          // [part][column]
  StatisticsList statistics;  // [group]
  Split reduce;
  Split finish;
  Split apply;
  Fold fold;
};

KERNEL partial_moments(const Args a) {
  using ChannelWalk = Walk<ACROSS, LANES, VEC, REDUCE_UNROLL>;
  for_each_tile<ChannelWalk>(a.reduce, [&](const ChannelWalk& walk) {
    const auto load = [&](At at) { return a.x.load<VEC>(at); };
    walk.reduce_into(a.partials, streamed_moments(walk, load), Merge{});
  });
}

KERNEL finish_statistics(const Args a) {
  const auto finish = [&](Index group, const Moments& moments) {
    if constexpr (GLOBAL_STATISTICS) a.save(group, a.given_statistics(group));
    else a.save(group, a.statistics[group] = moments.statistics(a.population));
  };
  finish_partials(a.finish, a.partials, Merge{}, finish, a.fold);
}

KERNEL normalize(const Args a) {
  using ChannelWalk = Walk<ACROSS, LANES, VEC, UNROLL>;
  constexpr int CHANNELS = ChannelWalk::SEGMENTS;
  for_each_tile<ChannelWalk, BACKWARDS>(a.apply, [&](const ChannelWalk& walk) {
    if (!walk.has_work()) return;
    const auto scale = a.scale.read<CHANNELS>(walk.start());
    const auto shift = a.shift.read<CHANNELS>(walk.start());
    const auto affines = vec_of<CHANNELS>([&](int i) {
      const Index group = a.fold.segment(walk.segment + i);
      const Statistics own = GLOBAL_STATISTICS ? a.given_statistics(group) : a.statistics[group];
      return affine_of(own, present<Scale> ? scale[i] : 1, shift[i]);
    });
    const auto write = [&](At at, const PackOf<X, VEC>& x) {
      a.y.write<STREAMING>(at, a.epilogue(at, transformed(widen(x), affines)));
    };
    walk.each<BACKWARDS>([&](At at) { return a.x.load<VEC, STREAMING>(at); }, write);
  });
}
