// Sliding: one axis of a window that moves over a padded input, as taps.h needs it.
//
// Output o covers the inputs o * stride - before + k * dilation, for each k below `size`.
#pragma once
#include "windows/taps.h"

struct Sliding {
  Divisor results;
  Index sources;
  Index size;
  Divisor stride;
  Divisor dilation;
  Index before;

  struct Window {
    const Sliding& axis;
    Index start, first, count;  // its taps are the places from number `first` on

    // Taps go from last to first. A maximum takes the later tap in a tie, so the first input wins.
    DEVICE Tap tap(Index k) const {
      const Index number = first + count - 1 - k, input = start + number * axis.step();
      const Index nearest = axis.nearest(input);
      return {nearest, nearest == input, 1, DILATED ? number : nearest - start};
    }
  };

  // A loop leaves out the padding, of which there may be any amount.
  template <bool FIXED>
  DEVICE Window window(Index output) const {
    const Index start = output * stride.value - before;
    if constexpr (FIXED) return {*this, start, 0, size};
    else return {*this, start, places_before(start), inside(output, sources)};
  }

  // How many of an output's inputs are not padding, if there are `inputs` in all.
  DEVICE Index inside(Index output, Index inputs) const {
    const Index start = output * stride.value - before, end = steps(inputs - start);
    return (end < size ? end : size) - places_before(start);
  }

  DEVICE Index places_before(Index start) const { return start < 0 ? steps(-start) : 0; }
  DEVICE Index steps(Index length) const {
    return DILATED ? dilation.divide(length + step() - 1) : length;
  }
  DEVICE Index step() const { return DILATED ? dilation.value : 1; }
  DEVICE Index nearest(Index source) const {
    const Index low = source < 0 ? 0 : source;
    return low < sources - 1 ? low : sources - 1;
  }
};
