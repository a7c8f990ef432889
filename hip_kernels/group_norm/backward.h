// What the group-norm backward kernels share. With h the normalized input, E the mean over a group,
// t = dy times the activation's slope at scale * h + shift, and g = t * scale,
//
//   dx = (g - E[g] - h * E[g * h]) / sqrt(variance + eps)
//   dscale = sum of t * h,  dshift = sum of t     (over a channel's pixels in all the samples)
//
// The slope needs the true h before any sum is known, so the forward pass saves its Statistics.
#pragma once
#include "common/slopes.h"
#include "reductions/finish.h"
#include "reductions/norm/gradient.h"
#include "reductions/norm/statistics.h"

// Sums of t * h and t or, where they are weighted by the scale, of g * h and g.
struct alignas((RESCALES ? 1 : 2) * sizeof(Real)) ChannelSums {
  Real th;
  Real t;

  DEVICE ChannelSums operator+(const ChannelSums& other) const {
    return {th + other.th, t + other.t};
  }

  DEVICE bool is_large() const { return ::is_large(th) || ::is_large(t); }
  DEVICE bool is_finite() const { return math::is_finite(th) && math::is_finite(t); }
  DEVICE ChannelSums times(Real factor) const {
    return {exact_product(th, factor), exact_product(t, factor)};
  }
};

using ShrunkSums = Shrunk<ChannelSums>;

// SiLU's slope reaches 1.1, so dx is worked out from half of t, which cannot overflow.
constexpr Real T_SCALE = SILU && RESCALES ? 0.5 : 1;

// For one channel, dx = (t * T_SCALE * weight - mean_g - h * mean_gh) * gain.
struct ChannelProjection {
  Real mean_g;
  Real mean_gh;
  Real weight;
  Real gain;
};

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

  DEVICE ChannelSums terms(Real dy, Real x) const {
    const Real h = statistics.normalize(x), t = before_activation(dy, h);
    return {t * h, t};
  }

  // The same, of g * h and g.
  DEVICE ChannelSums weighted_terms(Real dy, Real x) const {
    const Real h = statistics.normalize(x), g = before_activation(dy, h) * scale;
    return {g * h, g};
  }

  // dy * scale can overflow even if the sums were not shrunk, since large terms may cancel. So a
  // power of two moves from a large scale to the gain, as far as the gain stays in range. Then g
  // overflows only if its dx does.
  DEVICE ChannelProjection projection(const Projection& group) const {
    const Real inverse = statistics.inverse_deviation;
    if constexpr (!RESCALES) return {group.mean_g, group.mean_gh, scale, inverse};
    const Real weight = group.shrunk(scale);
    const int moved = math::smaller(floor_log2(weight) + 1, -exponent_of(group.gain));
    const Real less = power_of_two(-math::larger(moved, 0));
    return {group.mean_g * less * T_SCALE, group.mean_gh * less * T_SCALE, weight * less,
            exact_product(exact_product(group.gain, reciprocal(less)), 1 / T_SCALE)};
  }

  DEVICE Real dx(Real dy, Real x, const ChannelProjection& own) const {
    const Real h = statistics.normalize(x);
    const Real slope = before_activation(T_SCALE, h);
    const Real t = SILU ? exact_product(dy, slope) : before_activation(dy, h);
    if constexpr (GLOBAL_STATISTICS) {
      // The slope comes last, so that t cannot underflow, unless all the rest overflows without it.
      const Real linear = unprojected(dy, scale, statistics.inverse_deviation);
      if (!SILU || math::is_finite(linear)) return before_activation(linear, h);
      return unprojected(t, scale, statistics.inverse_deviation) * (1 / T_SCALE);
    }
    return exact_product(multiply_add(t, own.weight, -own.mean_g) - h * own.mean_gh, own.gain);
  }
};

// Multiplies a channel's sums of t * h and t by the scale, which gives those of g * h and g. The
// drop falls for a small scale, and rises for a large one only if the sums would near overflow.
DEVICE ShrunkSums weighted(const ShrunkSums& of_t, Real scale) {
  if constexpr (!RESCALES) return ShrunkSums::by(0, of_t.sums.times(scale));
  const Real largest = math::larger(math::fabs(of_t.sums.th), math::fabs(of_t.sums.t));
  const int exponent = floor_log2(scale), excess = exponent + floor_log2(largest) - LARGE_EXPONENT;
  const int needed = of_t.drop() + math::larger(excess, math::smaller(exponent, 0));
  const int drop = math::smaller(math::larger(needed, 0), MAX_DROP);
  return ShrunkSums::by(drop, of_t.sums.times(times_power_of_two(scale, of_t.drop() - drop)));
}

struct Inputs {
  PackOf<X, VEC> x;
  PackOf<Dy, VEC> dy;
};

using Partials = Scratch<ShrunkSums>;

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
  Partials partials;  // [part][channel]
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

  DEVICE Projection projection(const ShrunkSums& group, Real inverse_deviation) const {
    const ChannelSums means = group.sums.times(population.inverse_count);
    return Projection::of(means.t, means.th, group.drop(), inverse_deviation);
  }

  DEVICE void save(Index channel, const ShrunkSums& total) const {
    dscale.set(channel, total.restored(total.sums.th));
    dshift.set(channel, total.restored(total.sums.t));
  }

  DEVICE void finish_parameters() const {
    finish_partials(parameter_finish, partials, Add{},
                    [&](Index channel, const ShrunkSums& total) { save(channel, total); });
  }
};
