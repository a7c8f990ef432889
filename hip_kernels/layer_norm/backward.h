// What the layer and RMS norm backward kernels share. With h the normalized input, g = dy * scale
// and E the mean over a row,
//
//   dx = (g - E[g] - h * E[g * h]) / sqrt(variance + eps)     (RMS norm has no E[g] term)
//   dscale = sum of dy * h,  dshift = sum of dy               (down each column)
#pragma once
#include "common/walk.h"
#include "norm/gradient.h"
#include "norm/statistics.h"

constexpr bool PARAMETER_GRADIENTS = present<Dscale> || present<Dshift>;

struct Backward {
  Dy dy;  // rows by columns
  X x;
  Dx dx;
  Scale scale;
  Mean mean;  // one for each row
  Variance variance;
  Dscale dscale;  // one for each column
  Dshift dshift;
  Sums* column_partials;  // [part][column]
  Split column_finish;
  Population population;

  DEVICE Statistics statistics(Index row) const {
    return statistics_from(mean.get(row), variance.get(row), population.eps);
  }

  DEVICE void save_parameter_gradients(Index column, const Sums& total) const {
    dscale.set(column, total.weighted);
    dshift.set(column, total.plain);
  }

  // A column that is all in one part needs no further launch.
  DEVICE void save_column(Index part, Index column, const Sums& total) const {
    if (column_finish.members == 1) save_parameter_gradients(column, total);
    else column_partials[part * column_finish.groups + column] = total;
  }

  DEVICE void finish_columns() const {
    finish_partials(column_finish, column_partials, Add{},
                    [&](Index column, const Sums& total) { save_parameter_gradients(column, total); });
  }
};

DEVICE Vec<Real, VEC> scaled(const Vec<Real, VEC>& dy, const PackOf<Scale, VEC>& scale) {
  if constexpr (present<Scale>) return dy * widen(scale);
  else return dy;
}

DEVICE void add_to_columns(Vec<Sums, VEC>& columns, const Vec<Real, VEC>& dy, const Vec<Real, VEC>& h) {
  UNROLL for (int i = 0; i < VEC; ++i) {
    if constexpr (present<Dshift>) columns[i].plain += dy[i];
    if constexpr (present<Dscale>) columns[i].weighted += dy[i] * h[i];
  }
}

DEVICE Vec<Real, VEC> input_gradient(const Vec<Real, VEC>& g, const Vec<Real, VEC>& h,
                                     const Sums& means, const Statistics& statistics) {
  return vec_of<VEC>([&](int i) { return project(g[i], h[i], means) * statistics.inverse_deviation; });
}
