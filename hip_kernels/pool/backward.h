// Pooling backward: each input gathers from the windows that it lies in,
//
//   dx = sum of dy where it was the maximum  or  sum of dy / n
//
// A thread takes one input of several planes. Reads dy and the record, mostly from the caches, and
// writes dx once.
#pragma once
#include "pool/maxima.h"

struct Backward {
  Dy dy;
  Record record;
  Dx dx;
  Grid grid;
};

template <class Axes>
DEVICE Results won_gradients(const Backward& a, const Axes& axes, const Spot& spot) {
  Results totals{};
  each_tap(axes, spot, [&](int b, const Tap& tap, At at) {
    const Vec<Real, VEC> more = totals[b] + a.dy.read<VEC>(at);
    const auto winners = unpack(a.record.load<VEC>(at));
    const Winner own = !tap.counts ? -1 : BY_POSITION ? spot.position : tap.number;
    UNROLLED for (int i = 0; i < VEC; ++i) {
      totals[b][i] = math::pick(Winner(winners[i]) == own, more[i], totals[b][i]);
    }
  });
  return totals;
}

template <class Axes>
DEVICE void write_gradients(const Backward& a, const Axes& axes) {
  for_each_spot(a.grid, [&](const Spot& spot) {
    const auto dy = [&](At at) { return a.dy.read<VEC>(at); };
    const Results dx = MAXIMUM ? won_gradients(a, axes, spot) : sum_over_taps(axes, spot, dy);
    spot.each([&](int b, At at) { a.dx.write(at, dx[b]); });
  });
}
