// What every norm's backward pass does with g, the gradient at the normalized input h:
//
//   projected = g - E[g] - h * E[g * h]
//
// RMS norm has no E[g] term. Global statistics are constants, and leave g as it is.
#pragma once

// The coefficients of that formula for one row or channel.
struct Projection {
  Real mean_g;
  Real mean_gh;
  Real offset;  // to be taken from h

  DEVICE Real operator()(Real g, Real h) const {
    if constexpr (GLOBAL_STATISTICS) return g;
    else if constexpr (CENTRED) return g - mean_g - h * mean_gh;
    else return g - h * mean_gh;
  }
};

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

  DEVICE Projection projection(Real inverse_count) const {
    return {g * inverse_count, true_gh(inverse_count) * inverse_count, h * inverse_count};
  }
};

// Some of the terms of one scale's gradient and one shift's.
struct alignas(2 * sizeof(Real)) ColumnSums {
  Real dscale;
  Real dshift;

  DEVICE ColumnSums operator+(const ColumnSums& other) const {
    return {dscale + other.dscale, dshift + other.dshift};
  }
};
