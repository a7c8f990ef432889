// What the kernels of local response normalization share. With sums over a window of n,
//
//   base = k + alpha / n * sum(x^2),  y = x * base^-beta
//
// and BACKWARD, with the sum over the windows that an element lies in,
//
//   dx = dy * base^-beta - 2 * beta * alpha / n * x * sum(dy * x * base^(-beta - 1))
#pragma once
#include "common/range.h"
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

  // What the elements here add to the sums of their windows, with x scaled.
  DEVICE Vec<Real, VEC> terms(At at, Real scale) const {
    const Vec<Real, VEC> input = x.read<VEC>(at) * scale;
    if constexpr (!BACKWARD) return input * input;
    const Vec<Real, VEC> g = dy.read<VEC>(at), b = base.read<VEC>(at);
    return vec_of<VEC>([&](int i) { return g[i] * power(b[i]) * rough_quotient(input[i], b[i]); });
  }

  // `sums` are those of the pack's windows, and window_sums(scale) takes them again.
  template <class WindowSums>
  DEVICE void write_result(At at, const Vec<Real, VEC>& sums, WindowSums window_sums) const {
    const Vec<Real, VEC> input = x.read<VEC>(at);
    const Vec<Real, VEC> b = BACKWARD ? base.read<VEC>(at) : sums * alpha_over_n + k;
    const Vec<Real, VEC> factor = vec_of<VEC>([&](int i) { return power(b[i]); });
    if constexpr (BACKWARD) {
      result.write(at, dy.read<VEC>(at) * factor - input * sums * (2 * beta * alpha_over_n));
    } else {
      result.write(at, input * factor);
      base.write(at, b);
      if constexpr (RESCALES) mend_range(at, b, window_sums);
    }
  }

  // Where a base is out of range, works it out again from scaled values, and y from its root.
  template <class WindowSums>
  DEVICE void mend_range(At at, const Vec<Real, VEC>& bases, WindowSums window_sums) const {
    bool all = true;
    UNROLL for (int i = 0; i < VEC; ++i) all &= within_range(bases[i]);
    if (all) return;
    NO_UNROLL for (int i = 0; i < VEC; ++i) {
      const Real b = item(bases, i), scale = rescuing_scale(b), unit = reciprocal(scale);
      if (within_range(b)) continue;
      const Real scaled = item(window_sums(scale), i) * alpha_over_n + k * scale * scale;
      const At one{at.outer, at.inner + i};
      const Real root = inverse_root(scaled), share = x.read<1>(one)[0] * scale * root;
      result.write(one, Vec<Real, 1>{{share * math::pow(root * scale, 2 * beta - 1)}});
      base.write(one, Vec<Real, 1>{{scaled * unit * unit}});
    }
  }

  // By an index that is known only at run time, which would otherwise put the Vec in memory.
  DEVICE static Real item(const Vec<Real, VEC>& values, int index) {
    Real found = values[0];
    UNROLL for (int i = 1; i < VEC; ++i) found = math::pick(i == index, values[i], found);
    return found;
  }
};
