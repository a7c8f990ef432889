// Group norm backward (formulas in backward.h), for small images. Each group is a row.
//
// The parameter gradients come first, since dx may replace dy: a thread walks down the samples,
// with sums for one pack of a sample. Then a team holds each group. Reads x and dy twice and writes
// dx once.
#include "group_norm/backward.h"
#include "reductions/row_tiles.h"

struct Args : Backward {
  Rows rows;
  Split columns;  // the elements of a sample, by the samples
  Divisor members;
  Index groups;
  GroupPlace group_place;  // with the next, where an element's sums go among pixels by channels
  MemberPlace member_place;
};

struct Parameters {
  PackOf<Scale, VEC> scale;
  PackOf<Shift, VEC> shift;

  DEVICE static Parameters at(const Args& a, At at) {
    return {a.scale.load<VEC>(at), a.shift.load<VEC>(at)};
  }

  DEVICE Channel channel(int i, const Statistics& statistics) const {
    return {statistics, present<Scale> ? widen(scale)[i] : 1, widen(shift)[i]};
  }
};

KERNEL partial_parameter_gradients(const Args a) {
  using ColumnWalk = Walk<true, COLUMN_LANES, VEC, COLUMN_UNROLL>;
  struct Piece {
    Inputs in;
    Statistics statistics;
  };
  for_each_tile<ColumnWalk>(a.columns, [&](const ColumnWalk& walk) {
    Index group = walk.has_work() ? walk.segment : 0;
    const Index member = take_digit(group, a.members);
    const auto in_rows = [&](At at) { return At{at.outer * a.groups + group, member}; };
    const Parameters parameters = Parameters::at(a, {group, member});
    const auto load = [&](At at) {
      return Piece{a.load<CACHED>(in_rows(at)), a.statistics(in_rows(at).outer)};
    };
    const auto terms = [&](const Piece& piece, int i, Real factor) {
      const Channel channel = parameters.channel(i, piece.statistics);
      return channel.terms(widen(piece.in.dy)[i] * factor, widen(piece.in.x)[i]);
    };
    Vec<ChannelSums, VEC> sums{};
    walk.each(load, [&](At, const Piece& piece) {
      UNROLLED for (int i = 0; i < VEC; ++i) sums[i] = sums[i] + terms(piece, i, 1);
    });
    const auto in_range = vec_of<VEC>([&](int i) {
      return kept_in_range<SHRINK_STEP>(sums[i], [&](int drop) {
        ChannelSums again{};
        walk.loop([&](At at) { again = again + terms(load(at), i, power_of_two(-drop)); });
        return again;
      });
    });
    walk.reduce(in_range, Add{}, [&](Index column, const ShrunkSums& total) {
      const Index within = a.member_place(take_digit(column, a.members));
      a.partials[walk.part * a.columns.segments + a.group_place(column) + within] = total;
    });
  });
}

KERNEL finish_parameter_gradients(const Args a) { a.finish_parameters(); }

DEVICE ChannelSums weighted_sums(const Inputs& in, const Parameters& parameters,
                                 const Statistics& statistics, Real factor) {
  const Vec<Real, VEC> dy = widen(in.dy), x = widen(in.x);
  return sum(vec_of<VEC>([&](int i) {
    return parameters.channel(i, statistics).weighted_terms(exact_product(dy[i], factor), x[i]);
  }));
}

KERNEL held_gradients(const Args a) {
  Team<LANES> team;
  for_each_row(a.rows, [&](const HeldRow& row) {
    Held<X> x = row.load(a.x);
    Held<Dy> dy = row.load(a.dy);
    Held<Scale> scale = row.load(a.scale);
    Held<Shift> shift = row.load(a.shift);
    const Statistics statistics = a.statistics(row.readable_index());
    issue_loads();

    Projection projection{};
    if constexpr (!GLOBAL_STATISTICS) {
      ChannelSums own{};
      row.each([&](int k, At) {
        own = own + weighted_sums({x[k], dy[k]}, {scale[k], shift[k]}, statistics, 1);
      });
      const ShrunkSums in_range = kept_in_range<MAX_DROP>(own, [&](int drop) {
        ChannelSums again{};
        row.loop([&](At at) {
          again = again + weighted_sums(a.load<CACHED>(at), Parameters::at(a, at), statistics,
                                        times_power_of_two(1, -drop));
        });
        return again;
      });
      projection = a.projection(team.reduce(in_range, Add{}), statistics.inverse_deviation);
      keep_packed(x);
      keep_packed(dy);
    }
    row.each([&](int k, At at) {
      a.dx.write(at, vec_of<VEC>([&](int i) {
        const Channel channel = Parameters{scale[k], shift[k]}.channel(i, statistics);
        return channel.dx(widen(dy[k])[i], widen(x[k])[i], channel.projection(projection));
      }));
    });
  });
}
