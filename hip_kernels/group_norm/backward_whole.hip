// Group norm backward (formulas in backward.h), with no scratch for each sample.
//
// The parameter gradients come first, since dx may replace dy: a thread walks down a channel. Then
// a team goes twice over each group, element by element. Reads x and dy three times, the last time
// mostly from the caches, and writes dx once.
#include "group_norm/backward.h"
#include "group_norm/whole.h"

struct Args : Backward {
  Split channels;
  Split whole;
  Split pieces;
  Divisor pixels;   // of a channel in one sample
  Divisor members;  // of a group
};

KERNEL partial_parameter_gradients(const Args a) {
  using ChannelWalk = Walk<true, COLUMN_LANES, VEC, COLUMN_BATCH>;
  for_each_tile<ChannelWalk>(a.channels, [&](const ChannelWalk& walk) {
    const auto load = [&](At at) {
      const Index sample = a.pixels.divide(at.outer);
      const At place{0, at.outer + (sample * (a.channels.groups - 1) + at.inner) * a.pixels.value};
      const Channel channel = a.channel(place, a.statistics(a.members.divide(place.inner)));
      return channel.terms(a.dy.read<1>(place)[0], a.x.read<1>(place)[0]);
    };
    Vec<ColumnSums, 1> sums{};
    walk.each(load, [&](At, const ColumnSums& terms) { sums = sums + terms; });
    walk.reduce(sums, Add{}, [&](Index channel, const ColumnSums& total) {
      if (a.channels.parts == 1) a.save(channel, total);
      else a.partials[walk.part * a.channels.groups + channel] = total;
    });
  });
}

KERNEL finish_parameter_gradients(const Args a) { a.finish_parameters(); }

KERNEL group_gradients(const Args a) {
  Team<LANES> team;
  for_each_tile<GroupWalk, FORWARDS, OVERSIZED>(a.whole, [&](const GroupWalk& walk) {
    const Statistics statistics = walk.has_work() ? a.statistics(walk.group) : Statistics{};
    const auto load = [&](At at) { return a.load<CACHED>(in_row(a.whole, at)); };

    const auto sums_of = [&](const GroupWalk& piece) {
      ColumnSums sums{};
      piece.each(load, [&](At at, const Inputs& in) {
        const Channel channel = a.channel(in_row(a.whole, at), statistics);
        sums = sums + weighted(channel.terms(widen(in.dy)[0], widen(in.x)[0]), channel.scale);
      });
      return sums;
    };
    Projection projection{};
    if constexpr (!GLOBAL_STATISTICS) {
      projection = a.projection(team.reduce(in_pieces(a.pieces, walk, sums_of, Add{}), Add{}));
    }

    walk.each<BACKWARDS>(load, [&](At at, const Inputs& in) {
      const At place = in_row(a.whole, at);
      const Real dx = a.channel(place, statistics).dx(widen(in.dy)[0], widen(in.x)[0], projection);
      a.dx.write(place, Vec<Real, 1>{{dx}});
    });
  });
}
