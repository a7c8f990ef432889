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

// Where y fits, x - mean or scale * inverse_deviation still may not. So x takes the exponent of
// that product, as far as the mean stays finite, but for 1, since the shift may undo a doubling.
// The gain is what is left, up to a limit at which any x but the mean itself overflows anyway.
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

// A pack is of one channel, or of N.
template <int N, int CHANNELS>
DEVICE Vec<Real, N> transformed(const Vec<Real, N>& x, const Vec<Affine, CHANNELS>& f) {
  return vec_of<N>([&](int i) { return f[i](x[i]); });
}
