// What every norm's backward pass does with g, the gradient at the normalized input h:
//
//   projected = g - E[g] - h * E[g * h]
//
// RMS norm has no E[g] term. Global statistics are constants, and leave g as it is.
#pragma once
#include "common/reduce.h"
#include "norm/shrunk.h"

// The coefficients of that formula for one row or group. dx is projected(g, h) * gain.
struct alignas(16) Projection {
  Real mean_g;
  Real mean_gh;
  Real factor;  // by which g is shrunk, as the means have been
  Real gain;    // the inverse deviation over the factor. Both may be denormal

  DEVICE static Projection of(Real mean_g, Real mean_gh, int shift, Real inverse_deviation) {
    if (!RESCALES || shift == 0) return {mean_g, mean_gh, 1, inverse_deviation};
    const Real gain = times_power_of_two(inverse_deviation, shift);
    return {mean_g, mean_gh, times_power_of_two(1, -shift), gain};
  }

  // Either of dy and the scale may take the factor.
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

// The saved mean is rounded, and under a large mean that shifts every h noticeably. The true h sums
// to 0, so summing it too measures the shift.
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

  // A pack's own sums come first, which keeps the chain of additions short.
  template <int N>
  DEVICE void add(const Vec<Real, N>& many_g, const Vec<Real, N>& many_h) {
    Sums own{many_g[0], many_g[0] * many_h[0], GLOBAL_STATISTICS ? 0 : many_h[0]};
    UNROLL for (int i = 1; i < N; ++i) own.add(many_g[i], many_h[i]);
    *this = *this + own;
  }

  DEVICE Real true_gh(Real inverse_count) const {
    return CENTRED && !GLOBAL_STATISTICS ? gh - h * inverse_count * g : gh;
  }

  DEVICE bool is_large() const { return ::is_large(gh) || (CENTRED && ::is_large(g)); }
  DEVICE Sums times(Real factor) const { return {g * factor, gh * factor, h}; }
};

// Totals a team's sums. Returns whether they must be taken with care instead, because a thread's
// are `doubtful`, in this team or in one that it reduces with.
template <int LANES>
DEVICE bool total_or_doubt(Team<LANES>& team, Sums own, bool doubtful, Sums& total) {
  if (doubtful) own.gh = math::top();
  total = team.reduce(own, Add{});
  return RESCALES && team.any_together(total, [](const Sums& s) { return !math::is_finite(s.gh); });
}
