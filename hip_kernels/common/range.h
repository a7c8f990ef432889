// Keeps squares and long sums within the range of Real, by scaling their terms with
// powers of two, which round nothing.
//
// A plan RESCALES if a large input is f64, f32 or bf16. Other types are too narrow to need it.
#pragma once
#include "common/math.h"

using FloatBits = Unsigned<sizeof(Float)>;
constexpr int MANTISSA_BITS = sizeof(Float) == 4 ? 23 : 52;
constexpr int EXPONENT_BIAS = sizeof(Float) == 4 ? 127 : 1023;
// A scale is from 2^-MAX_EXPONENT to its reciprocal. It takes any finite value to less than 2^28.
constexpr int MAX_EXPONENT = EXPONENT_BIAS - 27;

DEVICE Float power_of_two(int exponent) {
  return bit_cast<Float>(FloatBits(exponent + EXPONENT_BIAS) << MANTISSA_BITS);
}

// The exact reciprocal of a power of two.
DEVICE Float reciprocal(Float power) {
  return bit_cast<Float>(2 * bit_cast<FloatBits>(Float(1)) - bit_cast<FloatBits>(power));
}

// x * 2^exponent, where that power need not be in range, nor the result normal.
DEVICE Float times_power_of_two(Float x, int exponent) {
  const int half = exponent >> 1;
  return exact_product(exact_product(x, power_of_two(half)), power_of_two(exponent - half));
}

// The floor of log2 |x|, for a normal x.
DEVICE int floor_log2(Float x) {
  return int(bit_cast<FloatBits>(x) << 1 >> (MANTISSA_BITS + 1)) - EXPONENT_BIAS;
}

// The same, but no further from 0 than MAX_EXPONENT.
DEVICE int exponent_of(Float x) {
  return math::smaller(math::larger(floor_log2(x), -MAX_EXPONENT), MAX_EXPONENT);
}

// The scale that takes x to about 1.
DEVICE Float normalizing_scale(Float x) { return power_of_two(-exponent_of(x)); }

// a * b over 2^(exponent_of(a) + exponent_of(b)), which is always in range. b may be denormal.
DEVICE Float product_of_fractions(Float a, Float b) {
  return a * normalizing_scale(a) * exact_product(b, normalizing_scale(b));
}

// a * b * c, without overflow or underflow on the way. If a * b is out of range and the result is
// not, a * c lies between c and the result, so it is taken first. A b of 0 needs no reordering.
DEVICE Float product_of_three(Float a, Float b, Float c) {
  const Float ab = a * b;
  const bool normal = math::is_finite(ab) && math::fabs(ab) >= power_of_two(1 - EXPONENT_BIAS);
  const bool fits = normal || b == 0;
  return exact_product(math::pick(fits, ab, exact_product(a, c)), math::pick(fits, c, b));
}

// (x - centre) * factor + addend, for a factor below 2^(EXPONENT_BIAS - 1). The difference is taken
// of quarters, so it cannot overflow, and four times the inverse of a deviation is never denormal.
DEVICE Float scale_deviation(Float x, Float centre, Float factor, Float addend) {
  const Float quarter = multiply_add(x, Float(0.25), exact_product(centre, Float(-0.25)));
  return multiply_add(quarter, exact_product(factor, Float(4)), addend);
}

// Whether a mean of squares is finite, and so large that no term that matters can have underflowed.
DEVICE bool within_range(Float mean_square) {
  return mean_square >= power_of_two(-MAX_EXPONENT) && mean_square <= math::LARGEST_FINITE;
}

// For values whose mean square is out of range: a scale that brings their squares well within it.
DEVICE Float rescuing_scale(Float mean_square) {
  constexpr int EXPONENT = (EXPONENT_BIAS + 1) * 3 / 4;
  return power_of_two(mean_square > 1 ? -EXPONENT : EXPONENT);
}
