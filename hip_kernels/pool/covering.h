// Covering: a Sliding axis seen from its inputs, so `results` counts inputs, and `sources` outputs.
#pragma once
#include "pool/padded.h"

struct Covering : Sliding {
  Index padded;   // where the padding ends
  Index windows;  // the most windows that one input lies in

  struct Window {
    const Covering& axis;
    Index reach, count;  // the input's distance from the start of the padding
    bool by_output;

    DEVICE Tap tap(Index k) const {
      if (by_output) return tap_of_output(count - 1 - k);
      // Dilated windows skip inputs, so k counts through the places in a window instead.
      const Index start = DILATED ? reach - k * axis.step() : reach;
      const Index output = start < 0 ? -1 : axis.stride.divide(start) - (DILATED ? 0 : k);
      const Index rest = start - output * axis.stride.value;
      const Index source = axis.nearest(output);
      const bool counts = source == output && (DILATED ? rest == 0 : rest < axis.size);
      return {source, counts, axis.weight(source), DILATED ? k : rest};
    }

    DEVICE Tap tap_of_output(Index output) const {
      const Index rest = reach - output * axis.stride.value;
      const Index number = rest < 0 ? 0 : axis.steps(rest);
      const bool counts = number < axis.size && number * axis.step() == rest;
      return {output, counts, axis.weight(output), counts ? number : 0};
    }
  };

  // Where most of the windows would be in the padding, a loop tries the outputs that exist.
  template <bool FIXED>
  DEVICE Window window(Index input) const {
    const bool by_output = !FIXED && sources < windows;
    return {*this, input + before, by_output ? sources : windows, by_output};
  }

  DEVICE Real weight(Index output) const {
    return rough_reciprocal(Real(divisor(*this, output, results.value, padded)));
  }
};
