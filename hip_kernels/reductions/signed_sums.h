// Plain sums, which are scaled as they grow if the plan's types could overflow.
#pragma once

constexpr bool NORM = false;
constexpr int POWER = 1;
#include "reductions/scaled_totals.h"

// A total is sum_of(total) * unit_of(total).
DEVICE Real sum_of(Real total) { return total; }
DEVICE Real sum_of(const ScaledSum& total) { return total.sum; }
DEVICE Real unit_of(Real) { return 1; }
DEVICE Real unit_of(const ScaledSum& total) { return total.unit; }
