// Partial sums of one column's dscale and dshift.
//
// These can leave the range though the totals fit, and cannot be summed again as a row's are, since
// dx may have replaced dy. Nor is there a register for an exponent. So a sum that is large (see
// shrunk.h) is stored "stretched": it gives up its last bit, and each binade stands for two.
// Small sums use the exact operations, since a term or an h may be denormal where the total is not.
#pragma once
#include "reductions/norm/shrunk.h"

constexpr bool PARAMETER_GRADIENTS = present<Dscale> || present<Dshift>;

// The binades that are gained. Arithmetic on large sums is done on sum / 2^STRETCH.
constexpr int STRETCH = EXPONENT_BIAS + 1 - LARGE_EXPONENT;

DEVICE FloatBits bits_of_power(int exponent) { return bit_cast<FloatBits>(power_of_two(exponent)); }

DEVICE Real with_sign_of(Real sign, FloatBits magnitude) {
  return math::pick(sign < 0, -bit_cast<Real>(magnitude), bit_cast<Real>(magnitude));
}

// sum / 2^STRETCH, from the sum as it is stored.
DEVICE Real shrunk_of_stored(Real stored) {
  const FloatBits above = bit_cast<FloatBits>(math::fabs(stored)) - bits_of_power(LARGE_EXPONENT);
  const Real large = with_sign_of(stored, bits_of_power(LARGE_EXPONENT - STRETCH) + 2 * above);
  return math::pick(is_large(stored) & math::is_finite(stored), large,
                    stored * power_of_two(-STRETCH));
}

// The inverse. It rounds to even.
DEVICE Real stored_of_shrunk(Real shrunk) {
  const Real sum = shrunk * power_of_two(STRETCH);
  const FloatBits above =
      bit_cast<FloatBits>(math::fabs(shrunk)) - bits_of_power(LARGE_EXPONENT - STRETCH);
  const FloatBits half = (above + (above >> 1 & 1)) >> 1;
  const Real large = with_sign_of(shrunk, bits_of_power(LARGE_EXPONENT) + half);
  return math::pick(is_large(sum) & math::is_finite(shrunk), large, sum);
}

// `plain` is the result of ordinary arithmetic. Only a large one is taken from `shrunk`, in which a
// small one would underflow.
DEVICE Real stored_result(Real plain, bool from_large, Real shrunk) {
  return math::pick(from_large | is_large(plain), stored_of_shrunk(shrunk), plain);
}

DEVICE Real stored_product(Real a, Real b) {
  return stored_result(exact_product(a, b), false, exact_product(a * power_of_two(-STRETCH), b));
}

DEVICE Real stored_sum(Real a, Real b) {
  const Real shrunk = shrunk_of_stored(a) + shrunk_of_stored(b);
  return stored_result(exact_sum(a, b), is_large(a) | is_large(b), shrunk);
}

DEVICE Real value_of_stored(Real stored) {
  return math::pick(is_large(stored), shrunk_of_stored(stored) * power_of_two(STRETCH), stored);
}

// Whether a term is too large for plain arithmetic, in which 2^40 elements must not make a large
// sum. Only global statistics allow an h above the square root of the width.
template <int N>
DEVICE bool has_large_term(const Vec<Real, N>& dy, const Vec<Real, N>& h) {
  const Real limit = power_of_two(LARGE_EXPONENT - 41);
  bool large = false;
  UNROLLED for (int i = 0; i < N; ++i) {
    large |= math::fabs(dy[i]) > limit;
    if constexpr (GLOBAL_STATISTICS) large |= math::fabs(dy[i] * h[i]) > limit;
  }
  return RESCALES && PARAMETER_GRADIENTS && large;
}

// A thread uses add_small until it meets a large term, and add_any from then on.
struct alignas(2 * sizeof(Real)) ColumnSums {
  Real dscale;
  Real dshift;

  DEVICE static ColumnSums of(Real dy, Real h) {
    return {present<Dscale> ? stored_product(dy, h) : 0, stored_product(dy, 1)};
  }

  DEVICE void add_small(Real dy, Real h) {
    if constexpr (present<Dscale>) settle(dscale = multiply_add(dy, h, dscale));
    if constexpr (present<Dshift>) settle(dshift = exact_sum(dshift, dy));
  }

  DEVICE void add_any(Real dy, Real h) {
    const ColumnSums term = of(dy, h);
    if constexpr (present<Dscale>) settle(dscale = stored_sum(dscale, term.dscale));
    if constexpr (present<Dshift>) settle(dshift = stored_sum(dshift, term.dshift));
  }

  // Of sums that are not large.
  DEVICE ColumnSums operator+(const ColumnSums& other) const {
    return {exact_sum(dscale, other.dscale), exact_sum(dshift, other.dshift)};
  }

  DEVICE bool is_large() const { return ::is_large(math::fabs(dscale) + math::fabs(dshift)); }
};

struct AddStored {
  DEVICE ColumnSums operator()(const ColumnSums& a, const ColumnSums& b) const {
    if (!(a.is_large() | b.is_large() | (a + b).is_large())) return a + b;
    return {stored_sum(a.dscale, b.dscale), stored_sum(a.dshift, b.dshift)};
  }
};
