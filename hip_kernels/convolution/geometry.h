// Geometry: which sources and which taps each result is made of, along RANK spatial axes.
//
//   result[i] = sum over t of source[i * stride - before + t * dilation] * weights[t]
//
// The transpose takes the sources (i + before - t * dilation) / stride that are whole. Results a
// stride apart have the same taps, so they form a phase. A phase is an ordinary convolution with a
// stride of 1 and only its own taps, and no product is with an inserted zero. A position is a
// result's number in its phase. Unless PHASED, there is one phase.
//
// Outside the source, a convolution has zeros and its transpose has no terms. Kernels multiply by
// zero there in both, so one that SKIPS_OUTSIDE sums a NaN again: an infinite weight may have made
// it.
//
// primitives/convolution/geometry.py builds these structs.
#pragma once
#include "common/view.h"

// A phase's taps along one axis.
struct Window {
  Index source;  // under its first tap, at position 0
  Index first_tap;
  Index taps;
};

// One axis. A pitch is what a step along it adds to an index.
struct Sweep {
  Divisor positions;
  Index results;
  Index sources;
  Index stride;  // sources from one position to the next
  Index step;    // and from one tap of a phase to the next
  Index origin;
  Index result_pitch;
  Index source_pitch;
  Index tap_pitch;
  Divisor taps;  // the most that a phase has
  Divisor fewer_taps;  // taps - 1, which other phases have
  Divisor phases;  // that have a result
  Divisor period;  // of the phases, which is the convolution's stride
  Divisor tap_step;  // from one tap of a phase to the next
  Divisor common;  // the greatest common divisor of the stride and the dilation
  Index inverse;   // of dilation / common, modulo tap_step
  Index dilation;
  Index size;
  Index offset;  // before, modulo the stride

  // Its first tap is the t for which t * dilation and phase + before are congruent, if any is.
  DEVICE Window window(Index phase) const {
    if constexpr (!PHASED) return {origin, 0, taps.value};
    Index ahead = phase + offset;
    const Index residue = take_digit(ahead, period);
    Index solution = common.divide(residue) * inverse;
    const Index first = take_digit(solution, tap_step);
    Index back = first * dilation;
    const bool exists = take_digit(back, period) == residue;
    const Index count = taps.value - (first + (taps.value - 1) * tap_step.value >= size);
    return {origin + ahead - back, first, exists ? count : 0};
  }

  DEVICE Index result(Index position, Index phase) const {
    return PHASED ? position * period.value + phase : position;
  }
  DEVICE Index tap(const Window& own, Index number) const {
    return PHASED ? own.first_tap + number * tap_step.value : number;
  }
  DEVICE bool has_source(Index source) const {
    return Unsigned<sizeof(Index)>(source) < Unsigned<sizeof(Index)>(sources);
  }
};

struct Geometry {
  Sweep width;
  Sweep height;
  Sweep depth;

  DEVICE const Sweep& operator[](int axis) const {
    return axis == 0 ? width : axis == 1 ? height : depth;
  }
};
