// What the group-norm backward kernels share. With h the normalized input, E the mean over a group,
// t = dy times the activation's slope at scale * h + shift, and g = t * scale,
//
//   dx = (g - E[g] - h * E[g * h]) / sqrt(variance + eps)
//   dscale = sum of t * h,  dshift = sum of t     (over a channel's pixels in all the samples)
//
// The slope needs the true h before any sum is known, so forward has kept its Statistics.
#pragma once
#include "common/finish.h"
#include "common/slopes.h"
#include "norm/gradient.h"
#include "norm/statistics.h"

// One channel of one sample.
struct Channel {
  Statistics statistics;
  Real scale;
  Real shift;

  DEVICE Real before_activation(Real dy, Real h) const {
    const Real z = h * scale + shift;
    if constexpr (RELU) return z <= 0 ? 0 : dy;
    else return SILU ? dy * eltwise_swish_slope_from_x::of(z, 1, 0) : dy;
  }

  DEVICE ColumnSums terms(Real dy, Real x) const {
    const Real h = statistics.normalize(x), t = before_activation(dy, h);
    return {t * h, t};
  }

  DEVICE Real dx(Real dy, Real x, const Projection& projection) const {
    const Real h = statistics.normalize(x);
    const Real projected = projection(before_activation(dy, h) * scale, h);
    return exact_product(projected, statistics.inverse_deviation);
  }
};

// From a channel's sums of t * h and t, those of g * h and g.
DEVICE ColumnSums weighted(const ColumnSums& sums, Real scale) {
  return {sums.dscale * scale, sums.dshift * scale};
}

struct Inputs {
  PackOf<X, VEC> x;
  PackOf<Dy, VEC> dy;
};

using Partials = Scratch<ColumnSums>;

struct Backward {
  Dy dy;
  X x;
  Dx dx;
  Scale scale;  // these two are broadcast to x
  Shift shift;
  Mean mean;  // one for each group
  MeanOffset mean_offset;
  InvStd inv_std;
  Dscale dscale;  // one for each channel
  Dshift dshift;
  Partials partials;  // rows of one for each channel
  Split parameter_finish;
  Population population;

  template <Caching CACHING>
  DEVICE Inputs load(At at) const {
    return {x.load<VEC, CACHING>(at), dy.load<VEC, CACHING>(at)};
  }

  DEVICE Statistics statistics(Index group) const {
    return {mean.get(group), 0, inv_std.get(group), mean_offset.get(group)};
  }

  DEVICE Real scale_at(At at) const { return present<Scale> ? scale.read<1>(at)[0] : 1; }

  DEVICE Channel channel(At at, const Statistics& statistics) const {
    return {statistics, scale_at(at), shift.read<1>(at)[0]};
  }

  DEVICE Projection projection(const ColumnSums& group) const {
    return {group.dshift * population.inverse_count, group.dscale * population.inverse_count, 0};
  }

  DEVICE void save(Index channel, const ColumnSums& total) const {
    dscale.set(channel, total.dscale);
    dshift.set(channel, total.dshift);
  }

  DEVICE void finish_parameters() const {
    finish_partials(parameter_finish, partials, Add{},
                    [&](Index channel, const ColumnSums& total) { save(channel, total); });
  }
};
