// Sliding: one axis of a window that moves over a padded input, as taps.h needs it.
//
// Output o covers the inputs o * stride - before + k * dilation, for each k below `size`.
#pragma once
#include "window/taps.h"

struct Sliding {
  Divisor results;
  Index sources;
  Index size;
  Divisor stride;
  Divisor dilation;
  Index before;

  struct Window {
    const Sliding& axis;
    Index start, count;

    // The last comes first, so that a maximum that yields to its equals ends on the first of them.
    DEVICE Tap tap(Index k) const {
      const Index number = count - 1 - k, input = start + number * axis.step();
      const Index nearest = axis.nearest(input);
      return {nearest, nearest == input, 1, DILATED ? number : nearest - start};
    }
  };

  DEVICE Window window(Index output) const { return {*this, output * stride.value - before, size}; }

  // How many of an output's inputs are not padding, if there are `inputs` in all.
  DEVICE Index inside(Index output, Index inputs) const {
    const Index start = output * stride.value - before;
    const auto steps = [&](Index n) { return DILATED ? dilation.divide(n + step() - 1) : n; };
    const Index first = start < 0 ? steps(-start) : 0, end = steps(inputs - start);
    return (end < size ? end : size) - first;
  }

  DEVICE Index step() const { return DILATED ? dilation.value : 1; }
  DEVICE Index nearest(Index source) const {
    const Index low = source < 0 ? 0 : source;
    return low < sources - 1 ? low : sources - 1;
  }
};
