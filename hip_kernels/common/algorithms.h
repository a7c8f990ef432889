// oneDNN's element-wise algorithms of one value and of two. All but the comparisons pass NaN on.
#pragma once
#include "common/math.h"

// A plan names one as `struct eltwise_relu`.
#define ALGORITHM(name, formula)                                           \
  struct eltwise_##name {                                                  \
    DEVICE static Real of(Real x, Real alpha, Real beta) { return formula; } \
  };

DEVICE Real sigmoid(Real x) { return rough_quotient(Real(1), 1 + math::quick_exp(-x)); }
DEVICE Real clamp(Real x, Real low, Real high) { return math::smaller(math::larger(x, low), high); }

// log(1 + e^x), which does not overflow.
DEVICE Real soft_plus(Real x) {
  return math::larger(x, Real(0)) + math::log1p(math::exp(-math::fabs(x)));
}

// The share of a standard normal distribution that is below x. In f32 the library's erfc costs more
// than the memory traffic, so the tail is the density times a polynomial, fitted to 3 roundings.
DEVICE f64 normal_share(f64 x) { return math::erfc(x * -0.70710678118654752) / 2; }
DEVICE f32 normal_share(f32 x) {
  const f32 terms[] = {-0.0778321102f, 0.254750878f, -0.141543284f, 0.190674305f,
                       0.0633493364f,  0.108094156f, 0.102506712f};
  const f32 u = rough_quotient(1.f, math::fma(math::fabs(x), 0.2578125f, 1.f));
  f32 ratio = terms[0];
  UNROLL for (int i = 1; i < 7; ++i) ratio = math::fma(ratio, u, terms[i]);
  const f32 tail = ratio * u * math::exp2(x * -0.721347520f * x);
  return x > 0 ? 1 - tail : tail;
}

// What GELU's tanh form takes the sigmoid of, with a `cubic` of 1. With 3, x times its slope.
DEVICE Real gelu_gate(Real x, Real cubic) {
  return Real(1.5957691216057308) * x * (1 + cubic * Real(0.044715) * x * x);
}

// tanh(log(1 + e^x)), from one exponential. Past 40 it is 1 in either precision.
DEVICE Real mish_share(Real x) {
  const Real e = math::quick_exp(math::smaller(x, Real(40))), n = e * (e + 2);
  return rough_quotient(n, n + 2);
}

// x * share, where a share of 0 wins even over an infinite x.
DEVICE Real gated(Real x, Real share) { return share == 0 && x == x ? Real(0) : x * share; }

ALGORITHM(abs, math::fabs(x))
ALGORITHM(clip, clamp(x, alpha, beta))
ALGORITHM(clip_v2, clamp(x, alpha, beta))
ALGORITHM(elu, x > 0 ? x : alpha * math::expm1(x))
ALGORITHM(exp, math::exp(x))
ALGORITHM(gelu_erf, gated(x, normal_share(x)))
ALGORITHM(gelu_tanh, gated(x, sigmoid(gelu_gate(x, 1))))
ALGORITHM(hardsigmoid, clamp(alpha * x + beta, 0, 1))
ALGORITHM(hardswish, gated(x, clamp(alpha * x + beta, 0, 1)))
ALGORITHM(linear, alpha * x + beta)
ALGORITHM(log, math::log(x))
ALGORITHM(logistic, sigmoid(x))
ALGORITHM(mish, gated(x, mish_share(x)))
ALGORITHM(pow, x == x ? alpha * math::pow(x, beta) : x)
ALGORITHM(relu, x > 0 ? x : gated(x, alpha))
ALGORITHM(round, math::rint(x))
ALGORITHM(soft_relu, soft_plus(alpha * x) / alpha)
ALGORITHM(sqrt, math::sqrt(x))
ALGORITHM(square, x * x)
ALGORITHM(swish, gated(x, sigmoid(alpha * x)))
ALGORITHM(tanh, math::tanh(x))
#undef ALGORITHM

#define ALGORITHM(name, formula)                            \
  struct binary_##name {                                    \
    DEVICE static Real of(Real a, Real b) { return formula; } \
  };
ALGORITHM(add, a + b)
ALGORITHM(sub, a - b)
ALGORITHM(mul, a * b)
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
