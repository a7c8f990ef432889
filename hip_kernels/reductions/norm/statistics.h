// Mean and variance that survive a large mean, a huge outlier, constant data and any magnitude.
//
// Sums are always taken about a pivot close to the mean, so nothing cancels, and constant data is
// its own pivot, so its variance is exactly 0. Without CENTRED (RMS norm) the pivot stays at 0.
#pragma once
#include "common/range.h"
#include "reductions/team.h"

// A segment's size, and eps. loops/reductions/norm.py builds it.
struct Population {
  Real inverse_count;  // 1 / n, for a segment of n members
  Real eps;
};

struct alignas(16) Statistics {
  Real mean;
  Real variance;
  Real inverse_deviation;
  Real offset;  // the mean's rounding error, in deviations; it matters if the mean is large

  // Near the top of the range, the inverse deviation is denormal.
  DEVICE Real normalize(Real x) const {
    if constexpr (!CENTRED) return exact_product(x, inverse_deviation);
    else if constexpr (RESCALES) return scale_deviation(x, mean, inverse_deviation, -offset);
    else return multiply_add(x - mean, inverse_deviation, -offset);
  }

  template <int N>
  DEVICE Vec<Real, N> normalize(const Vec<Real, N>& x) const {
    return vec_of<N>([&](int i) { return normalize(x[i]); });
  }
};

DEVICE Statistics statistics_from(Real mean, Real variance, Real eps) {
  const Real spread = variance + eps;
  const bool constant_data = !GLOBAL_STATISTICS && spread == 0;  // it normalizes to 0, not NaN
  return {mean, variance, constant_data ? Real(0) : inverse_root(spread), 0};
}

// A first guess at the mean, from a few values. It is exact for constant data.
template <int N>
DEVICE Real pivot_among(const Vec<Real, N>& values) {
  return values[0] + sum(values - values[0]) * (Real(1) / N);
}

// Stores a scale, which is a power of two. Unless it VARIES, it is 1 and takes no space.
template <bool VARIES>
struct Scaled {
  Real factor;

  DEVICE Real scale() const { return factor; }
  DEVICE void set_scale(Real scale) { factor = scale; }
};

template <>
struct Scaled<false> {
  DEVICE Real scale() const { return 1; }
  DEVICE void set_scale(Real) {}
};

// Sums of the deviations, value * scale - pivot, and of their squares.
struct alignas(RESCALES ? sizeof(Real) : 16) Moments : Scaled<RESCALES> {
  Real count;
  Real pivot;
  Real sum;
  Real squares;

  DEVICE static Moments about(Real pivot, Real scale) {
    Moments none{};
    none.pivot = pivot;
    none.set_scale(scale);
    return none;
  }

  DEVICE Real deviation(Real value) const { return value * scale() - (CENTRED ? pivot : 0); }

  template <int N>
  DEVICE void add(const Vec<Real, N>& deviations) {
    count += N;
    if constexpr (CENTRED) sum += ::sum(deviations);
    Real own = math::fma(deviations[0], deviations[0], N == 1 ? squares : 0);
    UNROLLED for (int i = 1; i < N; ++i) own = math::fma(deviations[i], deviations[i], own);
    squares = N == 1 ? own : squares + own;
  }

  DEVICE void move_pivot(Real target) {
    if constexpr (CENTRED) {
      const Real move = target - pivot;
      squares += move * (count * move - 2 * sum);
      sum -= count * move;
      pivot = target;
    }
  }

  // Lowers the scale to `limit`, and rescales the sums. What underflows is negligible beside the
  // value that needed so small a scale.
  DEVICE void limit_scale(Real limit) {
    if constexpr (RESCALES) {
      const Real lower = limit < scale() ? limit : scale(), ratio = lower * reciprocal(scale());
      pivot *= ratio;
      sum *= ratio;
      squares = squares * ratio * ratio;
      set_scale(lower);
    }
  }

  DEVICE Statistics statistics(const Population& population) const {
    // A compiler is free to fuse any of the products, and bits would then differ between modules.
    const Real rest = exact_product(sum, population.inverse_count), mean = pivot + rest;
    const Real estimate = math::fma(squares, population.inverse_count, -(rest * rest));
    const Real variance = estimate < 0 ? 0 : estimate, unit = reciprocal(scale());
    Statistics result = statistics_from(mean * unit, variance * unit * unit, population.eps);
    if (scale() != 1 && variance > 0 && !within_range(result.variance + population.eps)) {
      const Real spread = variance + population.eps * scale() * scale();
      const Real inverse = exact_product(inverse_root(spread), scale());
      const bool denormal_deviation = inverse >= power_of_two(EXPONENT_BIAS - 1);
      result.inverse_deviation = denormal_deviation ? 0 : inverse;  // treated as constant data
    }
    result.offset = (rest - (mean - pivot)) * unit * result.inverse_deviation;
    return result;
  }
};

template <bool SAME_SCALE>
struct MergeOf {
  DEVICE Moments operator()(Moments a, Moments b) const {
    if (b.count == 0) return a;
    if (a.count == 0) return b;
    if constexpr (!SAME_SCALE) {
      a.limit_scale(b.scale());
      b.limit_scale(a.scale());
    }
    const Real count = a.count + b.count;
    const Real pivot = a.pivot + (b.pivot - a.pivot) * rough_quotient(b.count, count);
    a.move_pivot(pivot);
    b.move_pivot(pivot);
    a.count = count;
    a.sum += b.sum;
    a.squares += b.squares;
    return a;
  }
};

using Merge = MergeOf<false>;

// The lanes first rescale their moments to the smallest scale, which is cheaper than at each step.
template <int LANES>
DEVICE Moments butterfly(Moments own, Merge) {
  if constexpr (RESCALES && LANES > 1) {
    if (own.count == 0) own.set_scale(normalizing_scale(0));
    own.limit_scale(butterfly<LANES>(own.scale(), Smallest{}));
  }
  return butterfly<LANES>(own, MergeOf<true>{});
}
