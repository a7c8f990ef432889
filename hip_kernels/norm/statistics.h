// Mean and variance that survive a large mean, a huge outlier and constant data.
//
// Sums are always taken about a pivot close to the mean, so nothing cancels, and constant data is
// its own pivot, so its variance is exactly 0. Without CENTRED (RMS norm) the pivot stays at 0.
#pragma once
#include "common/math.h"
#include "common/reduce.h"

// Depends only on n, the number of values in a group. primitives/norm.py builds it.
struct Population {
  Real inverse_count;  // 1 / n
  Real shrink;         // a power of two near 1 / sqrt(n): sums of shrunk squares cannot overflow
  Real grow;           // 1 / shrink
  Real square_weight;  // grow^2 / n
  Real eps;
};

struct alignas(16) Statistics {
  Real mean;
  Real variance;
  Real inverse_deviation;
  Real offset;  // what rounding the mean left out, in deviations: under a large mean, it matters

  DEVICE Real normalize(Real x) const {
    if constexpr (CENTRED) return (x - mean) * inverse_deviation - offset;
    else return x * inverse_deviation;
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

// A first guess at the mean, from a few values. Constant data gives itself exactly.
template <int N>
DEVICE Real pivot_among(const Vec<Real, N>& values) {
  return values[0] + sum(values - values[0]) * (Real(1) / N);
}

// Sums of (value - pivot) and of its square, over shrunk values.
struct alignas(16) Moments {
  Real count;
  Real pivot;
  Real sum;
  Real squares;

  DEVICE void add(Real value) {
    const Real deviation = value - pivot;
    count += 1;
    if constexpr (CENTRED) sum += deviation;
    squares += deviation * deviation;
  }

  template <int N>
  DEVICE void add(const Vec<Real, N>& values) {
    const Vec<Real, N> deviations = CENTRED ? values - pivot : values;
    count += N;
    if constexpr (CENTRED) sum += ::sum(deviations);
    Real own = deviations[0] * deviations[0];
    UNROLL for (int i = 1; i < N; ++i) own = math::fma(deviations[i], deviations[i], own);
    squares += own;
  }

  DEVICE void move_pivot(Real target) {
    if constexpr (CENTRED) {
      const Real move = target - pivot;
      squares += move * (count * move - 2 * sum);
      sum -= count * move;
      pivot = target;
    }
  }

  DEVICE Statistics statistics(const Population& population) const {
    const Real base = pivot * population.grow;
    const Real rest = sum * population.inverse_count * population.grow;
    // Left to itself a compiler may fuse either product, and bits would differ between modules.
    const Real variance = math::fma(squares, population.square_weight, -(rest * rest));
    Statistics result = statistics_from(base + rest, variance < 0 ? 0 : variance, population.eps);
    result.offset = (rest - (result.mean - base)) * result.inverse_deviation;
    return result;
  }
};

struct Merge {
  DEVICE Moments operator()(Moments a, Moments b) const {
    if (b.count == 0) return a;
    if (a.count == 0) return b;
    const Real count = a.count + b.count;
    const Real pivot = a.pivot + (b.pivot - a.pivot) * rough_quotient(b.count, count);
    a.move_pivot(pivot);
    b.move_pivot(pivot);
    return {count, a.pivot, a.sum + b.sum, a.squares + b.squares};
  }
};
