// oneDNN's element-wise algorithms of one value and of two. All but the comparisons pass NaN on.
#pragma once
#include "common/math.h"

DEVICE Float sigmoid(Float x) { return rough_reciprocal(1 + math::quick_exp(-x)); }

template <class T>
DEVICE T clamp(T x, T low, T high) { return math::smaller(math::larger(x, low), high); }

// log(1 + e^x), which does not overflow.
DEVICE Float soft_plus(Float x) {
  return math::larger(x, Float(0)) + math::log1p(math::exp(-math::fabs(x)));
}

// The standard normal distribution function. In f32 the library's erfc costs more than the memory
// traffic, so the tail is the density times a polynomial, fitted to within 3 roundings.
DEVICE f64 normal_cdf(f64 x) { return math::erfc(x * -0.70710678118654752) / 2; }
DEVICE f32 normal_cdf(f32 x) {
  const f32 terms[] = {-0.0778321102f, 0.254750878f, -0.141543284f, 0.190674305f,
                       0.0633493364f,  0.108094156f, 0.102506712f};
  const f32 u = rough_reciprocal(math::fma(math::fabs(x), 0.2578125f, 1.f));
  f32 ratio = terms[0];
  UNROLLED for (int i = 1; i < 7; ++i) ratio = math::fma(ratio, u, terms[i]);
  const f32 tail = ratio * u * rough_exp2(x * -0.721347520f * x);
  return x > 0 ? 1 - tail : tail;
}

// With a `cubic` of 1, the sigmoid's argument in GELU's tanh form. With 3, x times its slope.
DEVICE Float gelu_gate(Float x, Float cubic) {
  return Float(1.5957691216057308) * x * (1 + cubic * Float(0.044715) * x * x);
}

// tanh(log(1 + e^x)), from one exponential. Past 40 it is 1 in either precision.
DEVICE Float mish_gate(Float x) {
  const Float e = math::quick_exp(math::smaller(x, Float(40))), n = e * (e + 2);
  return n * rough_reciprocal(n + 2);
}

// x * gate, where a gate of 0 gives 0 even for an infinite x.
DEVICE Real gated(Real x, Real gate) {
  return gate == 0 && x == x ? Modular(0) : Modular(x) * Modular(gate);
}

// A plan names one as `struct eltwise_relu`. Those typed Real also work on exact integers.
#define ALGORITHM(name, T, formula)                              \
  struct eltwise_##name {                                        \
    DEVICE static T of(T x, T alpha, T beta) { return formula; } \
  };
ALGORITHM(abs, Real, math::fabs(x))
ALGORITHM(clip, Real, clamp(x, alpha, beta))
ALGORITHM(clip_v2, Real, clamp(x, alpha, beta))
ALGORITHM(elu, Float, x > 0 ? x : alpha * math::expm1(x))
ALGORITHM(exp, Float, math::exp(x))
ALGORITHM(gelu_erf, Float, gated(x, normal_cdf(x)))
ALGORITHM(gelu_tanh, Float, gated(x, sigmoid(gelu_gate(x, 1))))
ALGORITHM(hardsigmoid, Float, clamp<Float>(alpha * x + beta, 0, 1))
ALGORITHM(hardswish, Float, gated(x, clamp<Float>(alpha * x + beta, 0, 1)))
ALGORITHM(linear, Float, alpha * x + beta)
ALGORITHM(log, Float, math::log(x))
ALGORITHM(logistic, Float, sigmoid(x))
ALGORITHM(mish, Float, gated(x, mish_gate(x)))
ALGORITHM(pow, Float, x == x ? alpha * math::pow(x, beta) : x)
ALGORITHM(relu, Real, x > 0 ? x : gated(x, alpha))
ALGORITHM(round, Real, math::rint(x))
ALGORITHM(soft_relu, Float, alpha * x > 40 ? x : soft_plus(alpha * x) / alpha)
ALGORITHM(sqrt, Float, math::sqrt(x))
ALGORITHM(square, Real, Modular(x) * Modular(x))
ALGORITHM(swish, Float, gated(x, sigmoid(alpha * x)))
ALGORITHM(tanh, Float, math::tanh(x))
#undef ALGORITHM

#define ALGORITHM(name, formula)                              \
  struct binary_##name {                                      \
    DEVICE static Real of(Real a, Real b) { return formula; } \
  };
ALGORITHM(add, Modular(a) + Modular(b))
ALGORITHM(sub, Modular(a) - Modular(b))
ALGORITHM(mul, Modular(a) * Modular(b))
ALGORITHM(div, a / b)
ALGORITHM(max, math::larger(a, b))
ALGORITHM(min, math::smaller(a, b))
ALGORITHM(ge, a >= b)
ALGORITHM(gt, a > b)
ALGORITHM(le, a <= b)
ALGORITHM(lt, a < b)
ALGORITHM(eq, a == b)
ALGORITHM(ne, a != b)
ALGORITHM(prelu, eltwise_relu::of(a, b, 0))
ALGORITHM(chain_rule, b == 0 ? b : a * b)  // where the slope b is 0, no gradient a gets through
#undef ALGORITHM
