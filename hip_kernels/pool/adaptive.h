// Adaptive: one axis of windows that share out the inputs, as taps.h needs it. Of I inputs and O
// outputs, output o covers those from floor(o * I / O) up to ceil((o + 1) * I / O).
//
// The outputs that cover an input follow the same formula, with I and O exchanged.
#pragma once
#include "windows/taps.h"

struct Adaptive {
  Divisor results;
  Index sources;
  Divisor by_sources;

  static constexpr Index size = 0;  // maxima are recorded by position

  DEVICE static Index start(Index at, const Divisor& own, Index other) {
    return own.divide(at * other);
  }

  DEVICE static Index length(Index at, const Divisor& own, Index other) {
    return own.divide((at + 1) * other + own.value - 1) - start(at, own, other);
  }

  struct Window {
    const Adaptive& axis;
    Index first, count;

    // From last to first, as in Sliding. Backward, a tap is an output, and weighs 1 / its extent.
    DEVICE Tap tap(Index k) const {
      const Index source = first + count - 1 - k;
      if constexpr (!BACKWARD) return {source, true, 1, 0};
      const Index extent = length(source, axis.by_sources, axis.results.value);
      return {source, true, rough_reciprocal(Real(extent)), 0};
    }
  };

  template <bool FIXED>
  DEVICE Window window(Index result) const {
    return {*this, start(result, results, sources), extent(result)};
  }

  DEVICE Index extent(Index result) const { return length(result, results, sources); }
};
