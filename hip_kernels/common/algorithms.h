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

// x * share, where a share of 0 wins even over an infinite x.
DEVICE Real gated(Real x, Real share) { return share == 0 && x == x ? Real(0) : x * share; }

ALGORITHM(abs, math::fabs(x))
ALGORITHM(clip, clamp(x, alpha, beta))
ALGORITHM(clip_v2, clamp(x, alpha, beta))
ALGORITHM(elu, x > 0 ? x : alpha * math::expm1(x))
ALGORITHM(exp, math::exp(x))
ALGORITHM(gelu_erf, gated(x, math::erfc(x * Real(-0.70710678118654752)) / 2))
ALGORITHM(gelu_tanh, gated(x, sigmoid(Real(1.5957691216057308) * x * (1 + Real(0.044715) * x * x))))
ALGORITHM(hardsigmoid, clamp(alpha * x + beta, 0, 1))
ALGORITHM(hardswish, gated(x, clamp(alpha * x + beta, 0, 1)))
ALGORITHM(linear, alpha * x + beta)
ALGORITHM(log, math::log(x))
ALGORITHM(logistic, sigmoid(x))
ALGORITHM(mish, gated(x, math::tanh(soft_plus(x))))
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
#undef ALGORITHM
