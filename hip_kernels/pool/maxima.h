// The largest of some of a window's values, and where each came from.
#pragma once
#include "windows/taps.h"

// A tap's number or, BY_POSITION, its position.
using Winner = Conditional<BY_POSITION, Index, s32>;
using Winners = Vec<Winner, VEC>;

struct Maxima {
  Vec<Real, VEC> values = Vec<Real, VEC>{} + math::bottom();
  Winners winners = {};

  // The newcomer wins a tie, unless both are NaN.
  DEVICE void add(const Maxima& other, bool counts = true) {
    UNROLLED for (int i = 0; i < VEC; ++i) {
      const bool wins = !(other.values[i] < values[i]) && values[i] == values[i];
      const Real larger = math::larger(other.values[i], values[i]);
      winners[i] = math::pick(counts && wins, other.winners[i], winners[i]);
      values[i] = math::pick(counts, larger, values[i]);
    }
  }
};
