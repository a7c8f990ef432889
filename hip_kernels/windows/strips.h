// Strips: a thread walks along the slowest axis of windows that overlap on it.
//
// A row is one index of that axis, and the RANK other axes make it up. The thread has one position
// in a row, and goes through those axes' taps once for each row. It keeps a partial result for each
// window that is open, so a window costs the sum of its sides, and not their product. Along the walk,
// windows have SIZE rows and are STRIDE apart, which is one step. STEPS of them load at a time.
#pragma once
#include "windows/taps.h"

constexpr int OPEN = (SIZE + STRIDE - 1) / STRIDE;
static_assert(UNROLL == 1 && STRIDE < SIZE, "a thread has one pack, whose windows overlap");

struct Strips {
  Divisor row_results;
  Index row_sources;
  Divisor row_winners;  // the values that a record has for each row
  Index first_step;
  Index end_step;
  Index length;  // of a strip, in steps
};

// So many positions further on.
DEVICE At further(At at, Index positions) {
  return ACROSS ? At{at.outer + positions, at.inner} : At{at.outer, at.inner + positions};
}

// The steps whose results a thread writes. It takes OPEN - 1 more before those.
struct Strip {
  Spot spot;  // in a row
  Index begin, end;

  DEVICE Strip(const Strips& strips, const Spot& in_grid) : spot(in_grid) {
    Index number = in_grid.position;
    spot.position = take_digit(number, strips.row_results);
    begin = strips.first_step + number * strips.length;
    end = math::smaller(begin + strips.length, strips.end_step);
  }

  DEVICE bool owns(Index step) const { return step >= begin && step < end; }
};
