// Pooling backward: each input gathers from the windows that it lies in,
//
//   dx = sum of dy where it was the maximum  or  sum of dy / n
//
// A thread takes one input of several planes. Reads dy and the record, mostly from the caches, and
// writes dx once.
#include "windows/sliding.h"

// A Sliding axis seen from its inputs: `results` counts inputs, and `sources` outputs.
struct Covering : Sliding {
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
    return rough_reciprocal(Real(EXCLUDED ? inside(output, results.value) : size));
  }
};

struct Args {
  Dy dy;
  Record record;
  Dx dx;
  Grid grid;
  Covering width;
  Covering height;
  Covering depth;
};

DEVICE Results won_gradients(const Args& a, const Spot& spot) {
  Results totals{};
  each_tap(a, spot, [&](int b, const Tap& tap, At at) {
    const Vec<Real, VEC> more = totals[b] + a.dy.read<VEC>(at);
    const auto winners = unpack(a.record.load<VEC>(at));
    const s32 number = tap.counts ? s32(tap.number) : -1;
    UNROLLED for (int i = 0; i < VEC; ++i) {
      totals[b][i] = math::pick(winners[i] == number, more[i], totals[b][i]);
    }
  });
  return totals;
}

KERNEL pool_gradients(const Args a) {
  for_each_spot(a.grid, [&](const Spot& spot) {
    const auto dy = [&](At at) { return a.dy.read<VEC>(at); };
    const Results dx = MAXIMUM ? won_gradients(a, spot) : sum_over_taps(a, spot, dy);
    spot.each([&](int b, At at) { a.dx.write(at, dx[b]); });
  });
}
