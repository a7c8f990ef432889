// What every norm's backward pass does with g, the gradient at the normalized input h:
//
//   projected = g - E[g] - h * E[g * h]
//
// RMS norm has no E[g] term. Global statistics are constants, and leave g as it is.
#pragma once
#include "reductions/norm/shrunk.h"

// The coefficients of that formula for one segment. dx is projected(g, h) * gain.
struct alignas(16) Projection {
  Real mean_g;
  Real mean_gh;
  Real factor;  // the power of two that scales g; the means already include it
  Real gain;    // the inverse deviation over the factor. Both may be denormal

  DEVICE static Projection of(Real mean_g, Real mean_gh, int drop, Real inverse_deviation) {
    if (!RESCALES || drop == 0) return {mean_g, mean_gh, 1, inverse_deviation};
    const int kept = math::smaller(drop, MAX_DROP);
    const Real rest = power_of_two(drop - kept);
    return {mean_g * rest, mean_gh * rest, times_power_of_two(1, -kept),
            times_power_of_two(inverse_deviation, kept)};
  }

  // Multiplies dy or the scale by the factor. That is below 1 only if some g is huge, so a value
  // that underflows here is negligible.
  DEVICE Real shrunk(Real value) const { return RESCALES ? exact_product(value, factor) : value; }

  DEVICE Real projected(Real g, Real h) const {
    return CENTRED ? g - mean_g - h * mean_gh : g - h * mean_gh;
  }
};

// dx under global statistics.
DEVICE Real unprojected(Real dy, Real scale, Real inverse_deviation) {
  if constexpr (RESCALES && present<Scale>) return product_of_three(dy, scale, inverse_deviation);
  else return exact_product(dy * scale, inverse_deviation);
}

struct Means {
  Real g;
  Real gh;
  Real h;  // to be subtracted from each h
};

// The saved mean is rounded, and under a large mean that shifts every h noticeably. The true h sums
// to 0, so the sum of h measures that shift.
struct Sums {
  Real g;
  Real gh;
  Real h;

  DEVICE void add(Real one_g, Real one_h) {
    if constexpr (CENTRED) g += one_g;
    gh += one_g * one_h;
    if constexpr (CENTRED && !GLOBAL_STATISTICS) h += one_h;
  }

  DEVICE Sums operator+(const Sums& other) const {
    if constexpr (CENTRED) return {g + other.g, gh + other.gh, h + other.h};
    else return {0, gh + other.gh, 0};
  }

  // A pack is summed by itself first, which keeps the chain of additions short.
  template <int N>
  DEVICE void add(const Vec<Real, N>& many_g, const Vec<Real, N>& many_h) {
    Sums own{many_g[0], many_g[0] * many_h[0], GLOBAL_STATISTICS ? 0 : many_h[0]};
    UNROLLED for (int i = 1; i < N; ++i) own.add(many_g[i], many_h[i]);
    *this = *this + own;
  }

  DEVICE Real true_gh(Real inverse_count) const {
    return CENTRED && !GLOBAL_STATISTICS ? gh - h * inverse_count * g : gh;
  }

  DEVICE Means means(Real inverse_count) const {
    return {g * inverse_count, true_gh(inverse_count) * inverse_count, h * inverse_count};
  }

  DEVICE bool is_large() const { return ::is_large(gh) || (CENTRED && ::is_large(g)); }
  DEVICE bool is_finite() const { return math::is_finite(gh) && math::is_finite(g); }
  DEVICE Sums times(Real factor) const { return {g * factor, gh * factor, h}; }
};
