// What the kernels of local response normalization share. With sums over a window of n,
//
//   base = k + alpha / n * sum(x^2),  y = x * base^-beta
//
// and BACKWARD, with the sum over the windows that an element lies in,
//
//   dx = dy * base^-beta - 2 * beta * alpha / n * x * sum(dy * x * base^(-beta - 1))
#pragma once
#include "window/grid.h"

struct Lrn {
  X x;
  Dy dy;
  Base base;  // written in training, and read backward
  Result result;
  Real k;
  Real alpha_over_n;
  Real beta;

  DEVICE Real power(Real base) const {
    if constexpr (!THREE_QUARTERS) return math::pow(base, -beta);
    const Real root = inverse_root(base);
    return root * math::sqrt(root);
  }

  // What the elements here add to the sums of their windows.
  DEVICE Vec<Real, VEC> terms(At at) const {
    const Vec<Real, VEC> input = x.read<VEC>(at);
    if constexpr (!BACKWARD) return input * input;
    const Vec<Real, VEC> g = dy.read<VEC>(at), b = base.read<VEC>(at);
    return vec_of<VEC>([&](int i) { return g[i] * power(b[i]) * rough_quotient(input[i], b[i]); });
  }

  DEVICE void write_result(At at, const Vec<Real, VEC>& sums) const {
    const Vec<Real, VEC> input = x.read<VEC>(at);
    const Vec<Real, VEC> b = BACKWARD ? base.read<VEC>(at) : sums * alpha_over_n + k;
    const Vec<Real, VEC> factor = vec_of<VEC>([&](int i) { return power(b[i]); });
    if constexpr (BACKWARD) {
      result.write(at, dy.read<VEC>(at) * factor - input * sums * (2 * beta * alpha_over_n));
    } else {
      result.write(at, input * factor);
      base.write(at, b);
    }
  }
};
