// Affine: a channel's whole formula, as y = (x - centre) * gain + bias.
#pragma once
#include "norm/statistics.h"

struct alignas(16) Affine {
  Real centre;
  Real gain;
  Real bias;
};

DEVICE Affine affine_of(const Statistics& statistics, Real scale, Real shift) {
  const Real bias = shift - (GLOBAL_STATISTICS ? 0 : statistics.offset * scale);
  return {statistics.mean, exact_product(scale, statistics.inverse_deviation), bias};
}

// A pack is of one channel, or of N.
template <int N, int CHANNELS>
DEVICE Vec<Real, N> transformed(const Vec<Real, N>& x, const Vec<Affine, CHANNELS>& f) {
  return vec_of<N>([&](int i) { return multiply_add(x[i] - f[i].centre, f[i].gain, f[i].bias); });
}
