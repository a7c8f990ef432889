// Strips: a thread walks along the slowest axis of windows that overlap on it.
//
// A row is one index of that axis, and the RANK other axes make it up. The thread has one position
// in a row, and goes through those axes' taps once for each row. It keeps a partial result for each
// window that is open, so a window costs the sum of its sides, and not their product. Along the
// walk, windows have SIZE rows and are STRIDE apart, which is one step. STEPS of them load at a
// time.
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

// The steps whose results a thread writes. It takes OPEN - 1 more before those.
template <class Axes>
struct Strip {
  // Taps that are unrolled are worked out once, for all the rows.
  static constexpr int HELD = WIDTH_TAPS * (RANK > 1 ? HEIGHT_TAPS : 1);

  const Axes& axes;
  const Strips& strips;
  Spot spot;  // in a row
  Index begin, end;
  Vec<Tap, max_of<HELD, 1>> taps;

  DEVICE Strip(const Axes& axes, const Strips& strips, const Spot& in_grid)
      : axes(axes), strips(strips), spot(in_grid) {
    Index number = in_grid.position;
    spot.position = take_digit(number, strips.row_results);
    begin = strips.first_step + number * strips.length;
    end = math::smaller(begin + strips.length, strips.end_step);
    if constexpr (HELD > 0) {
      int i = 0;
      each_tap(axes, spot, [&](int, const Tap& tap, At) { taps[i++] = marked(tap); });
    }
  }

  DEVICE bool owns(Index step) const { return step >= begin && step < end; }
  DEVICE At result_at(Index row) const {
    return spot.at(0, row * strips.row_results.value + spot.position);
  }

  // Calls visit(tap, at) for each tap in a row of the source. One that does not count has a
  // negative number.
  template <class Visit>
  DEVICE void each(Index row, Visit visit) const {
    const auto one = [&](const Tap& tap) {
      visit(tap, spot.at(0, row * strips.row_sources + tap.position));
    };
    if constexpr (HELD > 0) UNROLLED for (int i = 0; i < HELD; ++i) one(taps[i]);
    else each_tap(axes, spot, [&](int, const Tap& tap, At) { one(marked(tap)); });
  }

  // Of weight * term(at) over those taps.
  template <class Term>
  DEVICE Vec<Real, VEC> sum(Index row, Term term) const {
    Vec<Real, VEC> total = {};
    each(row, [&](const Tap& tap, At at) {
      const Vec<Real, VEC> more = total + term(at) * tap.weight;
      total = vec_of<VEC>([&](int i) { return math::pick(tap.number >= 0, more[i], total[i]); });
    });
    return total;
  }

  // Forward, a maximum counts all taps: one in the padding stands for the nearest element.
  DEVICE static Tap marked(Tap tap) {
    if ((BACKWARD || !MAXIMUM) && !tap.counts) tap.number = -1;
    if (BACKWARD && !MAXIMUM) {
      tap.weight = bit_cast<Real>(pinned(bit_cast<Unsigned<sizeof(Real)>>(tap.weight)));
    }
    return {pinned(tap.position), true, tap.weight, pinned(tap.number)};
  }
};
