// What the kernels of local response normalization normalized. With sums over a window of n,
//
//   base = k + alpha / n * sum(x^2),  y = x * base^-beta
//
// and BACKWARD, with the sum over the windows that an element lies in,
//
//   dx = dy * base^-beta - 2 * beta * alpha / n * x * sum(dy * x * base^(-beta - 1))
#pragma once
#include "common/range.h"
#include "windows/grid.h"

struct Lrn {
  X x;
  Dy dy;
  Base base;  // written in training, read by backward. If out of range, it is saved as -sqrt(base)
  Result result;
  Real k;
  Real alpha_over_n;
  Real beta;

  // NaN for a negative base, even under a whole beta.
  DEVICE Real power(Real base) const {
    if constexpr (!THREE_QUARTERS) return base < 0 ? math::sqrt(base) : math::pow(base, -beta);
    const Real root = inverse_root(base);
    return root * rough_root(root);
  }

  // What the elements here add to the sums of their windows.
  DEVICE Vec<Real, VEC> terms(At at) const {
    const Vec<Real, VEC> input = x.read<VEC>(at);
    if constexpr (!BACKWARD) return input * input;
    const Vec<Real, VEC> g = dy.read<VEC>(at), b = base.read<VEC>(at);
    return vec_of<VEC>([&](int i) { return g[i] * power(b[i]) * rough_quotient(input[i], b[i]); });
  }

  // window_sum(i, term) gives the sum of term(at) over the window of the pack's element i. Only
  // extreme values need it, and it goes element by element to cost the usual path no registers.
  template <class WindowSum>
  DEVICE void write_result(At at, const Vec<Real, VEC>& sums, WindowSum window_sum) const {
    const Vec<Real, VEC> input = x.read<VEC>(at);
    const Vec<Real, VEC> b = BACKWARD ? base.read<VEC>(at) : sums * alpha_over_n + k;
    const auto factor = vec_of<VEC>([&](int i) { return power(b[i]); });
    if constexpr (BACKWARD) {
      const auto dx = dy.read<VEC>(at) * factor - input * sums * (2 * beta * alpha_over_n);
      result.write(at, dx);
      // Recomputes dx if terms may have underflowed (one that matters is at least factor^3), or one
      // overflowed, which makes dx * 0 NaN.
      const Real least = power_of_two(-MAX_EXPONENT / 3);
      recompute_unless(at, factor + dx * Real(0), [&](Real probe) { return probe >= least; },
                       [&](int i) { backward_again(at, i, window_sum); });
    } else {
      result.write(at, input * factor);
      base.write(at, b);
      // Backward divides by a base, whose reciprocal must not be denormal.
      recompute_unless(at, b * Real(4), [](Real probe) { return within_range(probe); },
                       [&](int i) { forward_again(at, i, item(b, i), window_sum); });
    }
  }

  template <class Passes, class Again>
  DEVICE static void recompute_unless(At at, const Vec<Real, VEC>& probes, Passes passes,
                                      Again again) {
    if constexpr (RESCALES) {
      bool all = true;
      UNROLLED for (int i = 0; i < VEC; ++i) all &= passes(probes[i]);
      if (all) return;
      NO_UNROLL for (int i = 0; i < VEC; ++i) {
        if (!(at.foreign >> i & 1) && !passes(item(probes, i))) again(i);
      }
    }
  }

  // Works out the base from scaled values, and y from its root.
  template <class WindowSum>
  DEVICE void forward_again(At at, int i, Real lost, WindowSum window_sum) const {
    const Real scale = alpha_over_n > 0 ? rescuing_scale(lost) : 1;
    const Real total = window_sum(i, [&](At other) {
      const Real input = x.read<1>(other)[0] * (alpha_over_n > 0 ? scale : 0);
      return input * input;
    });
    const Real scaled = total * alpha_over_n + k * scale * scale;
    const At one{at.outer, at.inner + i};
    const Real root = inverse_root(scaled), normalized = x.read<1>(one)[0] * scale * root;
    result.write(one, Vec<Real, 1>{{normalized * math::pow(root * scale, 2 * beta - 1)}});
    base.write(one, Vec<Real, 1>{{-math::sqrt(scaled) * reciprocal(scale)}});
  }

  // Divides both x factors of each term by the root of its base, so their product cannot overflow.
  template <class WindowSum>
  DEVICE void backward_again(At at, int i, WindowSum window_sum) const {
    const auto root_of = [](Real saved) { return saved < 0 ? -saved : math::sqrt(saved); };
    const auto weighted = [&](Real g, Real root) {  // in halves, as the whole power may underflow
      const Real half = math::pow(root, -beta);
      return g * half * half;
    };
    const At one{at.outer, at.inner + i};
    const Real own = x.read<1>(one)[0];
    const Real total = window_sum(i, [&](At other) {
      const Real root = root_of(base.read<1>(other)[0]);
      const Real bounded = own / root * alpha_over_n * (x.read<1>(other)[0] / root);
      return weighted(dy.read<1>(other)[0], root) * bounded;
    });
    const Real direct = weighted(dy.read<1>(one)[0], root_of(base.read<1>(one)[0]));
    result.write(one, Vec<Real, 1>{{direct - 2 * beta * total}});
  }

  // values[index] by selects: indexing at run time would move the Vec out of registers.
  DEVICE static Real item(const Vec<Real, VEC>& values, int index) {
    Real found = values[0];
    UNROLLED for (int i = 1; i < VEC; ++i) found = math::pick(i == index, values[i], found);
    return found;
  }
};
