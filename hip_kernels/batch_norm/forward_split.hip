// Batch norm forward (formula in forward.h), for any size and either order of channels.
//
// Each channel is split among as many blocks as fill the GPU, in three launches. Reads x twice and
// writes y once. Under global statistics only the last launch reads x.
#include "batch_norm/forward.h"
#include "batch_norm/share.h"
#include "common/finish.h"
#include "common/fold.h"
#include "norm/streamed_moments.h"

using Partials = Scratch<Moments>;
using Affines = Scratch<Affine>;

struct Args : Forward {
  Partials partials;  // [part][column]
  Affines affines;    // [channel]
  Split reduce;
  Split finish;
  Split apply;
  Fold fold;
  Share share;    // where processes share the channels: this one's moments, written first...
  Merged merged;  // ...and then those of all, from merge_shares.hip, read in a second call
};

KERNEL partial_moments(const Args a) {
  using ChannelWalk = Walk<ACROSS, LANES, VEC, REDUCE_BATCH>;
  for_each_tile<ChannelWalk>(a.reduce, [&](const ChannelWalk& walk) {
    const auto load = [&](At at) { return a.x.load<VEC>(at); };
    walk.reduce_into(a.partials, streamed_moments(walk, load), Merge{});
  });
}

KERNEL finish_statistics(const Args a) {
  const auto finish = [&](Index channel, const Moments& moments) {
    if constexpr (GLOBAL_STATISTICS) {
      a.save(channel, a.given_statistics(channel));
    } else if constexpr (present<Share>) {
      write_share(a.share, channel, moments);
    } else {
      Statistics statistics;
      if constexpr (present<Merged>) {
        const Moments all = read_share<Moments>(a.merged, channel);
        statistics = all.statistics({1 / math::larger(all.count, Real(1)), a.population.eps});
      } else {
        statistics = moments.statistics(a.population);
      }
      a.affines[channel] = a.affine(channel, statistics);
      a.save(channel, statistics);
    }
  };
  finish_partials(a.finish, a.partials, Merge{}, finish, a.fold);
}

KERNEL normalize(const Args a) {
  using ChannelWalk = Walk<ACROSS, LANES, VEC, BATCH>;
  for_each_tile<ChannelWalk, BACKWARDS>(a.apply, [&](const ChannelWalk& walk) {
    if (!walk.has_work()) return;
    const auto affines = vec_of<ChannelWalk::GROUPS>([&](int i) {
      const Index channel = a.fold.group(walk.group + i);
      return GLOBAL_STATISTICS ? a.affine(channel, a.given_statistics(channel))
                               : a.affines[channel];
    });
    a.write_tile(walk, affines);
  });
}
