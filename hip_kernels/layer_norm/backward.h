// What the layer and RMS norm backward kernels share. With h the normalized input, g = dy * scale
// and E the mean over a row,
//
//   dx = (g - E[g] - h * E[g * h]) / sqrt(variance + eps)     (RMS norm has no E[g] term)
//   dscale = sum of dy * h,  dshift = sum of dy               (down each column)
//
// add_to_dx is added to dx, and dresidual is that total again.
#pragma once
#include "layer_norm/column_sums.h"
#include "reductions/finish.h"
#include "reductions/norm/gradient.h"
#include "reductions/norm/statistics.h"

// All that the second pass needs to know of a row.
struct alignas(16) RowSummary {
  Statistics statistics;
  Projection projection;
};

// A saved variance may have overflowed or underflowed: it is "lost". Then h is computed with a
// rough deviation, which the row's sum of h^2 corrects.
constexpr bool REMEASURES = RESCALES && !GLOBAL_STATISTICS;

// T is Sums or Shrunk<Sums>.
template <class T>
struct RowSumsOf {
  T sums;
  Real hh;

  template <int N>
  DEVICE void add_squares(const Vec<Real, N>& h) {
    if constexpr (REMEASURES) UNROLLED for (int i = 0; i < N; ++i) hh += h[i] * h[i];
  }

  DEVICE void add(At at, const Vec<Real, VEC>& g, const Vec<Real, VEC>& h) {
    sums.add(own_part(at, g), own_part(at, h));
    add_squares(own_part(at, h));
  }

  DEVICE RowSumsOf operator+(const RowSumsOf& other) const {
    return {sums + other.sums, REMEASURES ? hh + other.hh : 0};
  }
};

using RowSums = RowSumsOf<Sums>;
using ShrunkRowSums = RowSumsOf<Shrunk<Sums>>;

DEVICE Vec<Real, VEC> scaled(const Vec<Real, VEC>& dy, const PackOf<Scale, VEC>& scale) {
  if constexpr (present<Scale>) return dy * widen(scale);
  else return dy;
}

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
  InvStd inv_std;  // or this, as PyTorch saves. Either is a row's `spread`
  Dscale dscale;  // one for each column
  Dshift dshift;
  ColumnPartials column_partials;  // [part][column]
  Split column_finish;
  Population population;

  DEVICE Real spread(Index row) const {
    return present<InvStd> ? inv_std.get(row) : variance.get(row);
  }

  DEVICE bool is_lost(Real variance) const {
    return REMEASURES && !present<InvStd> && !within_range(variance + population.eps);
  }

  DEVICE Statistics statistics(Real mean, Real spread) const {
    if constexpr (present<InvStd>) return {mean, 0, spread, 0};
    Statistics result = statistics_from(mean, spread, population.eps);
    if (is_lost(spread)) result.inverse_deviation = rescuing_scale(spread + population.eps);
    return result;
  }

  DEVICE Statistics statistics(Index row) const { return statistics(mean.get(row), spread(row)); }

  // A thread's sums over its `part` of a row (a Walk or a HeldRow), shrunk if they could overflow.
  // An h from a rough deviation may be large, so the limit is one step more than g needs.
  template <class Part>
  DEVICE ShrunkRowSums in_range(const RowSums& own, const Part& part,
                                const Statistics& statistics) const {
    const auto shrunk_sums = [&](int drop) {
      Sums sums{};
      part.loop([&](At at) {
        const Vec<Real, VEC> given = dy.read<VEC>(at);
        const auto shrunk = [&](int i) { return times_power_of_two(given[i], -drop); };
        const Vec<Real, VEC> g = scaled(vec_of<VEC>(shrunk), scale.load<VEC>(at));
        sums.add(own_part(at, g), own_part(at, statistics.normalize(x.read<VEC>(at))));
      });
      return sums;
    };
    return {kept_in_range<MAX_DROP + SHRINK_STEP>(own.sums, shrunk_sums), own.hh};
  }

  DEVICE RowSummary summarize(Statistics statistics, const RowSums& total, int drop = 0) const {
    Means means = total.sums.means(population.inverse_count);
    if (is_lost(statistics.variance)) {
      const Real rough = statistics.inverse_deviation, mean_h = CENTRED ? means.h : 0;
      const Real variance = total.hh * population.inverse_count - mean_h * mean_h;
      const Real eps = population.eps * rough * rough;
      const Real correction = statistics_from(0, variance, eps).inverse_deviation;
      statistics.inverse_deviation = exact_product(rough, correction);
      means.gh *= correction;
      means.h *= correction;
    }
    statistics.offset = means.h;
    return {statistics, Projection::of(means.g, means.gh, drop, statistics.inverse_deviation)};
  }

  DEVICE RowSummary summarize(const Statistics& statistics, const ShrunkRowSums& total) const {
    return summarize(statistics, {total.sums.sums, total.hh}, total.sums.drop());
  }

  // The second pass over a pack: writes its dx, and calls add_to_column(i, dy, h) for each element.
  template <Caching CACHING, bool MAY_BE_SHRUNK, class AddToColumn>
  DEVICE void write_result(At at, const Vec<Real, VEC>& dy, const Vec<Real, VEC>& x,
                           const PackOf<Scale, VEC>& scale, const PackOf<AddToDx, VEC>& addend,
                           const RowSummary& row, AddToColumn add_to_column) const {
    const Projection& p = row.projection;
    const Vec<Real, VEC> h = row.statistics.normalize(x);
    const auto shrunk = [&](int i) { return MAY_BE_SHRUNK ? p.shrunk(dy[i]) : dy[i]; };
    const Vec<Real, VEC> g = scaled(vec_of<VEC>(shrunk), scale);
    const auto total = vec_of<VEC>([&](int i) {
      if constexpr (PAIRS_FLOATS) add_to_column(i, dy[i], h[i]);  // at once, which frees them
      if constexpr (GLOBAL_STATISTICS) {
        const Real own = unprojected(dy[i], present<Scale> ? widen(scale)[i] : 1, p.gain);
        return present<AddToDx> ? own + widen(addend)[i] : own;
      } else if constexpr (present<AddToDx>) {
        return multiply_add(p.projected(g[i], h[i]), p.gain, widen(addend)[i]);
      } else {
        return exact_product(p.projected(g[i], h[i]), p.gain);
      }
    });
    if constexpr (!PAIRS_FLOATS) {
      UNROLLED for (int i = 0; i < VEC; ++i) add_to_column(i, dy[i], h[i]);
    }
    dx.write<CACHING>(at, total);
    dresidual.write_if_wanted<CACHING>(at, total);
  }

  DEVICE void save_parameter_gradients(Index column, const ColumnSums& total) const {
    dscale.set(column, total.dscale);
    dshift.set(column, total.dshift);
  }

  DEVICE void save_stored(Index column, const ColumnSums& total) const {
    if (!total.is_large()) return save_parameter_gradients(column, total);
    save_parameter_gradients(column,
                             {value_of_stored(total.dscale), value_of_stored(total.dshift)});
  }

  DEVICE ColumnSums& partial(Index part, Index column) const {
    return column_partials[part * column_finish.segments + column];
  }

  // A column that is all in one part needs no further launch.
  DEVICE bool in_one_part() const { return column_finish.members == 1; }

  // A large part makes the total infinite, and then one thread adds the parts again.
  DEVICE void finish_columns() const {
    const auto load = [&](At at) {
      const ColumnSums part = partial(at.outer, at.inner);
      return ColumnSums{math::pick(part.is_large(), math::top(), part.dscale), part.dshift};
    };
    finish_loaded(column_finish, load, Add{}, [&](Index column, const ColumnSums& total) {
      if (!total.is_large()) return save_parameter_gradients(column, total);
      ColumnSums again{};
      NO_UNROLL for (Index part = 0; part < column_finish.members; ++part) {
        again = AddStored{}(again, partial(part, column));
      }
      save_stored(column, again);
    });
  }
};
