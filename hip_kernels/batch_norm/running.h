// The update of a running statistic.
#pragma once

// A fraction of a small variance may be denormal, and the exact operations do not flush it.
DEVICE Real blend(Real old, Real now, Real momentum) {
  return exact_sum(exact_product(1 - momentum, old), exact_product(momentum, now));
}
