// Group norm backward (formulas in backward.h), for large groups and either order of channels.
//
// The walks are batch norm's, with a column for each channel of each sample. The launch between
// them totals the columns' sums twice: by group, and by channel. Reads x and dy twice and writes dx
// once.
#include "group_norm/backward.h"
#include "reductions/fold.h"

using Projections = Scratch<Projection>;

struct Args : Backward {
  Projections projections;  // [group]
  Split reduce;
  Split finish;
  Split apply;
  Fold fold;
};

DEVICE At start_of(Index column) { return ACROSS ? At{0, column} : At{column, 0}; }

template <class AWalk>
DEVICE Vec<Channel, AWalk::SEGMENTS> channels_of(const Args& a, const AWalk& walk) {
  return vec_of<AWalk::SEGMENTS>([&](int i) {
    return a.channel(start_of(walk.segment + i), a.statistics(a.fold.segment(walk.segment + i)));
  });
}

template <class AWalk>
DEVICE Vec<ShrunkSums, AWalk::SEGMENTS> sum_tile(const Args& a, const AWalk& walk) {
  if (!walk.has_work()) return {};
  const auto channels = channels_of(a, walk);
  Vec<ChannelSums, AWalk::SEGMENTS> sums{};
  walk.each([&](At at) { return a.load<CACHED>(at); }, [&](At, const Inputs& in) {
    const Vec<Real, VEC> dy = widen(in.dy), x = widen(in.x);
    const auto terms = vec_of<VEC>([&](int i) { return channels[i].terms(dy[i], x[i]); });
    if constexpr (!ACROSS) sums[0] = sums[0] + sum(terms);
    else UNROLLED for (int i = 0; i < VEC; ++i) sums[i] = sums[i] + terms[i];
  });
  return vec_of<AWalk::SEGMENTS>([&](int c) {
    return kept_in_range<SHRINK_STEP>(sums[c], [&](int drop) {
      ChannelSums again{};
      walk.loop([&](At pack) {
        NO_UNROLL for (int i = c; i < VEC; i += AWalk::SEGMENTS) {
          const At at{pack.outer, pack.inner + i};
          const Real dy = a.dy.read<1>(at)[0] * power_of_two(-drop);
          again = again + channels[c].terms(dy, a.x.read<1>(at)[0]);
        }
      });
      return again;
    });
  });
}

KERNEL partial_sums(const Args a) {
  using ChannelWalk = Walk<ACROSS, LANES, VEC, REDUCE_UNROLL>;
  for_each_tile<ChannelWalk>(a.reduce, [&](const ChannelWalk& walk) {
    walk.reduce_into(a.partials, sum_tile(a, walk), Add{});
  });
}

KERNEL finish_sums(const Args a) {
  if constexpr (!GLOBAL_STATISTICS) {
    const auto load = [&](At at) {
      const Index run = a.fold.run.value, member = at.outer - a.fold.run.divide(at.outer) * run;
      return weighted(a.partials[a.fold(at)], a.scale_at(start_of(at.inner * run + member)));
    };
    finish_loaded(a.finish, load, Add{}, [&](Index group, const ShrunkSums& total) {
      a.projections[group] = a.projection(total, a.inv_std.get(group));
    });
  }
  a.finish_parameters();
}

KERNEL input_gradients(const Args a) {
  using ChannelWalk = Walk<ACROSS, LANES, VEC, UNROLL>;
  for_each_tile<ChannelWalk, BACKWARDS>(a.apply, [&](const ChannelWalk& walk) {
    if (!walk.has_work()) return;
    const auto channels = channels_of(a, walk);
    const auto projections = vec_of<ChannelWalk::SEGMENTS>([&](int i) {
      if constexpr (GLOBAL_STATISTICS) return ChannelProjection{};
      else return channels[i].projection(a.projections[a.fold.segment(walk.segment + i)]);
    });
    const auto write = [&](At at, const Inputs& in) {
      const Vec<Real, VEC> dy = widen(in.dy), x = widen(in.x);
      const auto dx = [&](int i) { return channels[i].dx(dy[i], x[i], projections[i]); };
      a.dx.write<STREAMING>(at, vec_of<VEC>(dx));
    };
    walk.each<BACKWARDS>([&](At at) { return a.load<STREAMING>(at); }, write);
  });
}
