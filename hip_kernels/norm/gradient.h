// The two sums that every norm's backward pass needs, of a gradient g and the normalized input h.
#pragma once

struct alignas(2 * sizeof(Real)) Sums {
  Real plain;     // of g
  Real weighted;  // of g * h

  DEVICE void add(Real g, Real h) {
    plain += g;
    weighted += g * h;
  }

  DEVICE Sums operator+(const Sums& other) const {
    return {plain + other.plain, weighted + other.weighted};
  }
  DEVICE Sums operator*(Real factor) const { return {plain * factor, weighted * factor}; }
};

// What remains of g once the statistics have taken their share: g - E[g] - h * E[g * h].
// Global statistics are constants, and take none.
DEVICE Real project(Real g, Real h, const Sums& means) {
  if constexpr (GLOBAL_STATISTICS) return g;
  else if constexpr (CENTRED) return g - means.plain - h * means.weighted;
  else return g - h * means.weighted;
}
