// The derivatives of the element-wise algorithms. They pass NaN on.
#pragma once
#include "common/algorithms.h"

// The slope of the sigmoid, without the cancellation of s * (1 - s).
DEVICE Float bell(Float z) {
  const Float small = math::quick_exp(-math::fabs(z));
  return small * rough_reciprocal((1 + small) * (1 + small));
}

// The slope of x * sigmoid(z), where `rate` is x times the slope of z.
DEVICE Float gate_slope(Float z, Float rate) {
  const Float small = math::quick_exp(-math::fabs(z)), inverse = rough_reciprocal(1 + small);
  return (z >= 0 ? inverse : small * inverse) + gated(rate, small * inverse * inverse);
}

DEVICE Float normal_density(Float x) {
  return Float(0.3989422804014327) * math::quick_exp(Float(-0.5) * x * x);
}

DEVICE Float mish_slope(Float x) {
  const Float e = math::quick_exp(math::smaller(x, Float(40)));
  const Float inverse = rough_reciprocal(e * (e + 2) + 2);
  return x > 40 ? 1 : e * (e + 2) * inverse + gated(x, 4 * (e * inverse) * ((e + 1) * inverse));
}

DEVICE Float hardswish_slope(Float ax, Float beta) {
  return ax + beta <= 0 ? 0 : ax + beta >= 1 ? 1 : 2 * ax + beta;
}

// Each is an algorithm itself, of the input x or of the result y. A plan names one as
// `struct eltwise_relu_slope_from_x`.
#define SLOPE(name, from, formula)                                \
  struct eltwise_##name##_slope_from_##from {                     \
    DEVICE static Float of(Float from, Float alpha, Float beta) { \
      const Float slope = formula;                                \
      return from == from ? slope : from;                         \
    }                                                             \
  };
SLOPE(abs, x, (x > 0) - (x < 0))
SLOPE(clip, x, alpha < x && x <= beta)
SLOPE(clip_v2, x, alpha < x && x < beta)
SLOPE(elu, x, x > 0 ? 1 : alpha * math::quick_exp(x))
SLOPE(exp, x, math::exp(x))
SLOPE(gelu_erf, x, normal_cdf(x) + gated(x, normal_density(x)))
SLOPE(gelu_tanh, x, gate_slope(gelu_gate(x, 1), gelu_gate(x, 3)))
SLOPE(hardsigmoid, x, 0 < alpha * x + beta && alpha * x + beta < 1 ? alpha : 0)
SLOPE(hardswish, x, hardswish_slope(alpha * x, beta))
SLOPE(linear, x, alpha)
SLOPE(log, x, 1 / x)
SLOPE(logistic, x, bell(x))
SLOPE(mish, x, mish_slope(x))
SLOPE(pow, x, beta == 0 ? 0 : alpha * beta * math::pow(x, beta - 1))
SLOPE(relu, x, x > 0 ? 1 : alpha)
SLOPE(soft_relu, x, sigmoid(alpha * x))
SLOPE(sqrt, x, inverse_root(x) / 2)
SLOPE(square, x, 2 * x)
SLOPE(swish, x, gate_slope(alpha * x, alpha * x))
SLOPE(tanh, x, 4 * bell(2 * x))

SLOPE(clip_v2, y, alpha < y && y < beta)
SLOPE(elu, y, y > 0 ? 1 : y + alpha)
SLOPE(exp, y, y)
SLOPE(logistic, y, y * (1 - y))
SLOPE(relu, y, y > 0 ? 1 : alpha)
SLOPE(sqrt, y, Float(0.5) / y)
SLOPE(tanh, y, (1 - y) * (1 + y))
#undef SLOPE
