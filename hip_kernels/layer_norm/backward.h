// What the layer and RMS norm backward kernels share. With h the normalized input, g = dy * scale
// and E the mean over a row,
//
//   dx = (g - E[g] - h * E[g * h]) / sqrt(variance + eps)     (RMS norm has no E[g] term)
//   dscale = sum of dy * h,  dshift = sum of dy               (down each column)
//
// add_to_dx is added to dx, and dresidual is that total again.
#pragma once
#include "common/finish.h"
#include "norm/gradient.h"
#include "norm/statistics.h"

constexpr bool PARAMETER_GRADIENTS = present<Dscale> || present<Dshift>;

// All that the second pass needs to know of a row.
struct alignas(16) RowSummary {
  Statistics statistics;
  Projection projection;
};

// A saved variance may have overflowed or underflowed. Then h starts from a rough deviation, and
// the row's sum of h^2 tells how far off that was.
constexpr bool REMEASURES = RESCALES && !GLOBAL_STATISTICS;

// The rough inverse deviations. The first is denormal.
constexpr Real OF_HUGE = sizeof(Real) == 4 ? 0x1p-128 : 0x1p-1024;
constexpr Real OF_TINY = sizeof(Real) == 4 ? 0x1p96 : 0x1p768;

struct RowSums {
  Shrunk<Sums> shrunk;
  Real hh;

  DEVICE RowSums operator+(const RowSums& other) const {
    return {shrunk + other.shrunk, REMEASURES ? hh + other.hh : 0};
  }
};

// Where the variance overflowed, the rough h is at most 2, so that g * h cannot overflow where g
// does not. It may then be too small to square, and is multiplied by this first.
DEVICE Real lift_for_squares(const Statistics& rough) {
  return rough.variance > 1 ? power_of_two((EXPONENT_BIAS + 1) / 4) : 1;
}

template <int N>
DEVICE void add_squares(Real& hh, const Vec<Real, N>& h, const Statistics& rough) {
  const Vec<Real, N> lifted = h * lift_for_squares(rough);
  if constexpr (REMEASURES) UNROLL for (int i = 0; i < N; ++i) hh += lifted[i] * lifted[i];
}

DEVICE Vec<Real, VEC> scaled(const Vec<Real, VEC>& dy, const PackOf<Scale, VEC>& scale) {
  if constexpr (present<Scale>) return dy * widen(scale);
  else return dy;
}

// Some of the terms of one scale's gradient and one shift's.
struct alignas(2 * sizeof(Real)) ColumnSums {
  Real dscale;
  Real dshift;

  DEVICE ColumnSums operator+(const ColumnSums& other) const {
    return {dscale + other.dscale, dshift + other.dshift};
  }
};

using ColumnPartials = Scratch<ColumnSums>;

struct Backward {
  Dy dy;  // rows by columns
  X x;
  AddToDx add_to_dx;
  Dx dx;
  Dresidual dresidual;
  Scale scale;
  Mean mean;  // one for each row
  Variance variance;
  Dscale dscale;  // one for each column
  Dshift dshift;
  ColumnPartials column_partials;  // [part][column]
  Split column_finish;
  Population population;

  DEVICE bool is_lost(Real variance) const {
    return REMEASURES && !within_range(variance + population.eps);
  }

  DEVICE Statistics statistics(Real mean, Real variance) const {
    Statistics result = statistics_from(mean, variance, population.eps);
    if (is_lost(variance)) result.inverse_deviation = variance > 1 ? OF_HUGE : OF_TINY;
    return result;
  }

  DEVICE Statistics statistics(Index row) const {
    return statistics(mean.get(row), variance.get(row));
  }

  // A thread's sums over its `part` of a row, which is a Walk or a HeldRow.
  template <class Part>
  DEVICE Shrunk<Sums> in_range(const Sums& sums, const Part& part,
                               const Statistics& statistics) const {
    return kept_in_range(Vec<Sums, 1>{{sums}}, [&](const Vec<Real, 1>& factor) {
      Vec<Sums, 1> again{};
      part.loop([&](At at) {
        const Vec<Real, VEC> g = scaled(shrunk_by(factor, dy.read<VEC>(at)), scale.load<VEC>(at));
        again[0].add(g, statistics.normalize(x.read<VEC>(at)));
      });
      return again;
    })[0];
  }

  // For a row whose variance was not lost. The `correction` is for one whose variance was.
  DEVICE RowSummary summarize(Statistics statistics, const Sums& sums, int shift = 0,
                              Real correction = 1) const {
    const Real share = population.inverse_count, mean_gh = sums.true_gh(share) * share * correction;
    statistics.offset = sums.h * share * correction;
    return {statistics,
            Projection::of(sums.g * share, mean_gh, shift, statistics.inverse_deviation)};
  }

  DEVICE RowSummary summarize(Statistics statistics, const RowSums& total) const {
    Real correction = 1;
    if (is_lost(statistics.variance)) {
      const Real lift = lift_for_squares(statistics), share = population.inverse_count;
      const Real rough = exact_product(statistics.inverse_deviation, lift);
      const Real mean_h = CENTRED ? total.shrunk.sums.h * share * lift : 0;
      const Real variance = total.hh * share - mean_h * mean_h;
      const Real eps = population.eps * rough * rough;
      const Real rest = statistics_from(0, variance, eps).inverse_deviation;
      statistics.inverse_deviation = exact_product(rough, rest);
      correction = lift * rest;
    }
    return summarize(statistics, total.shrunk.sums, total.shrunk.shift(), correction);
  }

  // The second pass over a pack: writes its dx, and adds it to the sums down its columns.
  template <Caching CACHING>
  DEVICE void write_result(At at, const Vec<Real, VEC>& dy, const Vec<Real, VEC>& x,
                           const PackOf<Scale, VEC>& scale, const PackOf<AddToDx, VEC>& addend,
                           const RowSummary& row, Vec<ColumnSums, VEC>& columns) const {
    const Projection& p = row.projection;
    const Vec<Real, VEC> h = row.statistics.normalize(x);
    const Vec<Real, VEC> g = scaled(vec_of<VEC>([&](int i) { return p.shrunk(dy[i]); }), scale);
    const auto add_to_column = [&](int i) {
      if constexpr (present<Dscale>) settle(columns[i].dscale += dy[i] * h[i]);
      if constexpr (present<Dshift>) settle(columns[i].dshift += dy[i]);
    };
    const auto total = vec_of<VEC>([&](int i) {
      if constexpr (PAIRS_FLOATS) add_to_column(i);  // at once, which frees dy[i] and h[i]
      if constexpr (GLOBAL_STATISTICS) {
        const Real own = unprojected(dy[i], present<Scale> ? widen(scale)[i] : 1, p.gain);
        return present<AddToDx> ? own + widen(addend)[i] : own;
      } else if constexpr (present<AddToDx>) {
        return multiply_add(p.projected(g[i], h[i]), p.gain, widen(addend)[i]);
      } else {
        return exact_product(p.projected(g[i], h[i]), p.gain);
      }
    });
    dx.write<CACHING>(at, total);
    dresidual.write_if_wanted<CACHING>(at, total);
    if constexpr (!PAIRS_FLOATS) UNROLL for (int i = 0; i < VEC; ++i) add_to_column(i);
  }

  DEVICE void save_parameter_gradients(Index column, const ColumnSums& total) const {
    dscale.set(column, total.dscale);
    dshift.set(column, total.dshift);
  }

  // A column that is all in one part needs no further launch.
  DEVICE void save_column(Index part, Index column, const ColumnSums& total) const {
    if (column_finish.members == 1) save_parameter_gradients(column, total);
    else column_partials[part * column_finish.groups + column] = total;
  }

  DEVICE void finish_columns() const {
    finish_partials(column_finish, column_partials, Add{}, [&](Index c, const ColumnSums& total) {
      save_parameter_gradients(c, total);
    });
  }
};
