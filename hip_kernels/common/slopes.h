// The derivatives of the element-wise algorithms.
#pragma once
#include "common/algorithms.h"

// Each is an algorithm itself. A plan names one as `struct eltwise_relu_slope`.
#define SLOPE(name, formula)                                               \
  struct eltwise_##name##_slope {                                          \
    DEVICE static Real of(Real x, Real alpha, Real beta) { return formula; } \
  };

// The slope of x * sigmoid(z), where `rate` is x times the slope of z.
DEVICE Real gate_slope(Real z, Real rate) {
  const Real small = math::quick_exp(-math::fabs(z)), share = rough_quotient(Real(1), 1 + small);
  return (z >= 0 ? share : small * share) + gated(rate, small * share * share);
}

SLOPE(swish, gate_slope(alpha * x, alpha * x))
#undef SLOPE
