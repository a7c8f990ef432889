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

// This thread's total of terms(at, load(at), factor), where the factor shrinks dy.
template <class AWalk, class Load, class Terms>
DEVICE ShrunkSums sum_terms(const AWalk& walk, Load load, Terms terms) {
  ChannelSums sums{};
  walk.each(load, [&](At at, const auto& in) { sums = sums + terms(at, in, 1); });
  return kept_in_range<MAX_DROP>(sums, [&](int drop) {
    const Real factor = times_power_of_two(1, -drop);
    ChannelSums again{};
    walk.loop([&](At at) { again = again + terms(at, load(at), factor); });
    return again;
  });
}

KERNEL partial_parameter_gradients(const Args a) {
  using ChannelWalk = Walk<true, COLUMN_LANES, VEC, COLUMN_UNROLL>;
  struct Element {
    Channel channel;
    Real dy;
    Real x;
  };
  for_each_tile<ChannelWalk>(a.channels, [&](const ChannelWalk& walk) {
    const auto load = [&](At at) {
      const Index sample = a.pixels.divide(at.outer);
      const At place{0,
                     at.outer + (sample * (a.channels.segments - 1) + at.inner) * a.pixels.value};
      const Channel channel = a.channel(place, a.statistics(a.members.divide(place.inner)));
      return Element{channel, a.dy.read<1>(place)[0], a.x.read<1>(place)[0]};
    };
    const auto terms = [](At, const Element& in, Real factor) {
      return in.channel.terms(in.dy * factor, in.x);
    };
    const Vec<ShrunkSums, 1> sums{{sum_terms(walk, load, terms)}};
    walk.reduce(sums, Add{}, [&](Index channel, const ShrunkSums& total) {
      if (a.channels.parts == 1) a.save(channel, total);
      else a.partials[walk.part * a.channels.segments + channel] = total;
    });
  });
}

KERNEL finish_parameter_gradients(const Args a) { a.finish_parameters(); }

KERNEL group_gradients(const Args a) {
  Team<LANES> team;
  for_each_tile<GroupWalk, FORWARDS, OVERSIZED>(a.whole, [&](const GroupWalk& walk) {
    const Statistics statistics = walk.has_work() ? a.statistics(walk.segment) : Statistics{};
    const auto load = [&](At at) { return a.load<CACHED>(in_row(a.whole, at)); };

    const auto terms = [&](At at, const Inputs& in, Real factor) {
      const Channel channel = a.channel(in_row(a.whole, at), statistics);
      const Real dy = exact_product(widen(in.dy)[0], factor);
      return channel.weighted_terms(dy, widen(in.x)[0]);
    };
    const auto sums_of = [&](const GroupWalk& piece) { return sum_terms(piece, load, terms); };
    Projection projection{};
    if constexpr (!GLOBAL_STATISTICS) {
      const ShrunkSums total = team.reduce(in_pieces(a.pieces, walk, sums_of, Add{}), Add{});
      projection = a.projection(total, statistics.inverse_deviation);
    }

    walk.each<BACKWARDS>(load, [&](At at, const Inputs& in) {
      const At place = in_row(a.whole, at);
      const Channel channel = a.channel(place, statistics);
      const Real dx = channel.dx(widen(in.dy)[0], widen(in.x)[0], channel.projection(projection));
      a.dx.write(place, Vec<Real, 1>{{dx}});
    });
  });
}
