// Affine: a channel's whole formula, as y = (x * scale() - centre) * gain + bias.
#pragma once
#include "reductions/norm/statistics.h"

struct alignas(16) Affine : Scaled<RESCALES> {
  Real centre;
  Real gain;
  Real bias;

  DEVICE Real operator()(Real x) const {
    return multiply_add(RESCALES ? multiply_add(x, scale(), -centre) : x - centre, gain, bias);
  }
};

// x - mean or scale * inverse_deviation can overflow even if y does not. So x and the mean are
// first multiplied by a power of two: that product's exponent, less 1 because the shift may cancel
// half of the result, and limited so that the mean stays finite. The gain is the rest of the
// product, capped at a value where any x but the mean itself overflows anyway.
DEVICE Affine affine_of(const Statistics& statistics, Real scale, Real shift) {
  const Real mean = statistics.mean, inverse = statistics.inverse_deviation;
  const Real bias = shift - (GLOBAL_STATISTICS ? 0 : statistics.offset * scale);
  if constexpr (!RESCALES) return {{}, mean, exact_product(scale, inverse), bias};
  constexpr int TINY_EXPONENT = MAX_EXPONENT - 2 - EXPONENT_BIAS;
  const int whole = exponent_of(scale) + exponent_of(inverse);
  const int most = MAX_EXPONENT - 2 - math::larger(exponent_of(mean), TINY_EXPONENT);
  const int taken = math::larger(math::smaller(whole - 1, most), -MAX_EXPONENT);
  const Real left = power_of_two(math::smaller(whole - taken, 2 * MAX_EXPONENT - EXPONENT_BIAS));
  const Real gain = exact_product(product_of_fractions(scale, inverse), left);
  Affine result{{}, exact_product(mean, power_of_two(taken)), gain, bias};
  result.set_scale(power_of_two(taken));
  return result;
}

// The pack belongs to one channel, or has one element of each of N channels.
template <int N, int CHANNELS>
DEVICE Vec<Real, N> transformed(const Vec<Real, N>& x, const Vec<Affine, CHANNELS>& f) {
  return vec_of<N>([&](int i) { return f[i](x[i]); });
}
