// What an average over a sliding window divides by.
#pragma once
#include "windows/sliding.h"

// Along one axis. Under ceil_mode a window may OVERHANG the padding, and that part never counts.
DEVICE Index divisor(const Sliding& axis, Index output, Index inputs, Index padded) {
  if constexpr (EXCLUDED) return axis.inside(output, inputs);
  if constexpr (!OVERHANG) return axis.size;
  return math::smaller(axis.size, axis.steps(padded - output * axis.stride.value));
}

struct Pooling : Sliding {
  Index padded;  // where the padding ends

  DEVICE Index extent(Index output) const { return divisor(*this, output, sources, padded); }
};
