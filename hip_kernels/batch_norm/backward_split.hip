// Batch norm backward (formulas in backward.h), for any size and either order of channels.
//
// Each channel is split among as many blocks as fill the GPU, in three launches. Reads x and dy
// twice and writes dx once.
#include "batch_norm/backward.h"
#include "common/walk.h"

struct Args : Backward {
  Sums* partials;             // [part][channel]
  ChannelSummary* summaries;  // [channel]
  Split reduce;
  Split finish;
  Split apply;
};

using ChannelWalk = Walk<CHANNELS_LAST, LANES, VEC, BATCH>;

KERNEL partial_sums(const Args a) {
  for_each_tile<ChannelWalk>(a.reduce, [&](const ChannelWalk& walk) {
    Vec<Sums, VEC> sums{};
    if (walk.has_work()) {
      const auto channels =
          vec_of<ChannelWalk::GROUPS>([&](int i) { return a.channel(walk.group + i); });
      const auto add = [&](At, const Inputs& in) {
        const Vec<Real, VEC> g = in.gradient(), x = widen(in.x);
        UNROLL for (int i = 0; i < VEC; ++i) sums[i].add(g[i], channels[i].normalize(x[i]));
      };
      walk.each([&](At at) { return a.load(at); }, add);
    }
    walk.reduce_into(a.partials, sums, Add{});
  });
}

KERNEL finish_sums(const Args a) {
  finish_partials(a.finish, a.partials, Add{}, [&](Index c, const Sums& total) {
    a.summaries[c] = a.summarize(c, a.channel(c), total);
    a.save(c, total);
  });
}

KERNEL input_gradients(const Args a) {
  for_each_tile_backwards<ChannelWalk>(a.apply, [&](const ChannelWalk& walk) {
    if (!walk.has_work()) return;
    const auto summaries =
        vec_of<ChannelWalk::GROUPS>([&](int i) { return a.summaries[walk.group + i]; });
    walk.each([&](At at) { return a.load(at); },
              [&](At at, const Inputs& in) { a.write_result(at, in, summaries); });
  });
}
