// Batch norm forward (formula in forward.h), for any size and either order of channels.
//
// Each channel is split among as many blocks as fill the GPU, in three launches. Reads x twice and
// writes y once. Under global statistics only the last launch reads x.
#include "batch_norm/exchange.h"
#include "batch_norm/forward.h"
#include "reductions/finish.h"
#include "reductions/fold.h"
#include "reductions/norm/streamed_moments.h"

using Partials = Scratch<Moments>;
using Affines = Scratch<Affine>;

struct Args : Forward {
  Partials partials;  // [part][column]
  Affines affines;    // [channel]
  Split reduce;
  Split finish;
  Split apply;
  Fold fold;
  LocalMoments local_moments;  // across processes: this one's moments, which a first call writes
  Merged merged;               // those of all, from merge_moments.hip; a second call reads them
};

KERNEL partial_moments(const Args a) {
  using ChannelWalk = Walk<ACROSS, LANES, VEC, REDUCE_UNROLL>;
  for_each_tile<ChannelWalk>(a.reduce, [&](const ChannelWalk& walk) {
    const auto load = [&](At at) { return a.x.load<VEC>(at); };
    walk.reduce_into(a.partials, streamed_moments(walk, load), Merge{});
  });
}

KERNEL finish_statistics(const Args a) {
  const auto finish = [&](Index channel, const Moments& moments) {
    if constexpr (GLOBAL_STATISTICS) {
      a.save(channel, a.given_statistics(channel));
    } else if constexpr (present<LocalMoments>) {
      write_sent(a.local_moments, channel, moments);
    } else {
      Statistics statistics;
      if constexpr (present<Merged>) {
        const Moments all = read_sent<Moments>(a.merged, channel);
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
  using ChannelWalk = Walk<ACROSS, LANES, VEC, UNROLL>;
  for_each_tile<ChannelWalk, BACKWARDS>(a.apply, [&](const ChannelWalk& walk) {
    if (!walk.has_work()) return;
    const auto affines = vec_of<ChannelWalk::SEGMENTS>([&](int i) {
      const Index channel = a.fold.segment(walk.segment + i);
      return GLOBAL_STATISTICS ? a.affine(channel, a.given_statistics(channel))
                               : a.affines[channel];
    });
    a.write_tile(walk, affines);
  });
}
