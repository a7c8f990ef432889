// Batch norm backward (formulas in backward.h), for any size and either order of channels.
//
// Each channel is split among as many blocks as fill the GPU, in three launches. Reads x and dy
// twice and writes dx once.
#include "batch_norm/backward.h"
#include "batch_norm/share.h"
#include "common/finish.h"
#include "common/fold.h"

using Partials = Scratch<Sums>;
using Summaries = Scratch<ChannelSummary>;

struct Args : Backward {
  Partials partials;    // [part][column]
  Summaries summaries;  // [channel]
  Split reduce;
  Split finish;
  Split apply;
  Fold fold;
  OwnSums own_sums;  // where several processes share the channels: this one's, written first...
  AllSums all_sums;  // ...and then read with their total, in a second call
  Count count;       // of each channel in all the processes
};

KERNEL partial_sums(const Args a) {
  using ChannelWalk = Walk<ACROSS, LANES, VEC, REDUCE_BATCH>;
  for_each_tile<ChannelWalk>(a.reduce, [&](const ChannelWalk& walk) {
    const auto channel = [&](int i) { return a.fold.group(walk.group + i); };
    walk.reduce_into(a.partials, a.sum_tile(walk, channel), Add{});
  });
}

KERNEL finish_sums(const Args a) {
  const auto finish = [&](Index c, const Sums& total) {
    if constexpr (present<AllSums>) {
      const Sums own = read_share<Sums>(a.own_sums, c), all = read_share<Sums>(a.all_sums, c);
      const Real inverse_count = 1 / math::larger(a.count.get(c), Real(1));
      a.summaries[c] = a.summarize(c, a.channel(c), all.projection(inverse_count));
      a.save(c, {own.g, own.gh, all.h}, inverse_count);
    } else if constexpr (present<OwnSums>) {
      write_share(a.own_sums, c, total);
    } else {
      a.summaries[c] = a.summarize(c, a.channel(c), total.projection(a.inverse_count));
      a.save(c, total, a.inverse_count);
    }
  };
  finish_partials(a.finish, a.partials, Add{}, finish, a.fold);
}

KERNEL input_gradients(const Args a) {
  using ChannelWalk = Walk<ACROSS, LANES, VEC, BATCH>;
  for_each_tile<ChannelWalk, BACKWARDS>(a.apply, [&](const ChannelWalk& walk) {
    if (!walk.has_work()) return;
    const auto summary = [&](int i) { return a.summaries[a.fold.group(walk.group + i)]; };
    a.write_tile(walk, vec_of<ChannelWalk::GROUPS>(summary));
  });
}
