// The update of a running statistic.
#pragma once

// A share of a small variance may be denormal, and the exact operations keep it.
DEVICE Real blend(Real old, Real now, Real momentum) {
  return exact_sum(exact_product(1 - momentum, old), exact_product(momentum, now));
}
