// Pooling backward: each input gathers from the windows that it lies in,
//
//   dx = sum of dy where it was the maximum  or  sum of dy / n
//
// A thread takes one input of several planes. Reads dy and the record, mostly from the caches, and
// writes dx once.
#include "window/sliding.h"

// A Sliding axis seen from its inputs: its results are those, and its sources the outputs.
struct Covering : Sliding {
  Index windows;  // the most that an input lies in

  struct Window {
    const Covering& axis;
    Index reach, count;  // the input's distance from the start of the padding

    // Dilated windows skip inputs, so k counts through the places in a window instead.
    DEVICE Tap tap(Index k) const {
      const Index start = DILATED ? reach - k * axis.step() : reach;
      const Index output = start < 0 ? -1 : axis.stride.divide(start) - (DILATED ? 0 : k);
      const Index rest = start - output * axis.stride.value;
      const bool counts = axis.has(output) && (DILATED ? rest == 0 : rest < axis.size);
      const Index source = axis.has(output) ? output : axis.nearest(output);
      const Index n = EXCLUDED ? axis.inside(source, axis.results.value) : axis.size;
      return {source, counts, MAXIMUM ? 1 : rough_quotient(Real(1), Real(n)), DILATED ? k : rest};
    }
  };

  DEVICE Window window(Index input) const { return {*this, input + before, windows}; }
};

struct Args {
  Dy dy;  // positions by planes
  Record record;
  Dx dx;
  Grid grid;
  Covering width;
  Covering height;
  Covering depth;
};

KERNEL pool_gradients(const Args a) {
  for_each_spot(a.grid, [&](const Spot& spot) {
    const Totals dx = sum_over_taps(a, spot, [&](const Tap& tap, At at) {
      const Vec<Real, VEC> dy = a.dy.read<VEC>(at);
      const auto winners = unpack(a.record.load<VEC>(at));
      return vec_of<VEC>([&](int i) { return !MAXIMUM || winners[i] == tap.number ? dy[i] : 0; });
    });
    spot.each([&](int b, At at) { a.dx.write(at, dx[b]); });
  });
}
