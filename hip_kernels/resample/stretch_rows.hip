// Resampling (formula in scaling.h), for contiguous rows that grow by a whole FACTOR.
//
// Every pack of a row then blends its inputs in the same way. So the axis of the rows counts as the
// fastest one of the planes, and windows move only along the others. A thread takes a pack of y.
// Reads x once, and again from the caches for each row that it goes into. Writes y once.
#include "resample/scaling.h"

constexpr int INPUTS = VEC / FACTOR;

// The inputs under a pack of y, between their neighbours. A row's ends are their own neighbours.
DEVICE Vec<Real, INPUTS + 2> inputs_around(const Args& a, At at, Index lane) {
  at.inner /= FACTOR;
  const Index left = lane > 0 ? -1 : 0, right = lane < a.grid.lanes.value - 1 ? INPUTS : INPUTS - 1;
  const Vec<Real, INPUTS> own = a.source.read<INPUTS>(at);
  return vec_of<INPUTS + 2>([&](int i) {
    if (i > 0 && i <= INPUTS) return own[i - 1];
    return a.source.read<1>({at.outer, at.inner + (i ? right : left)})[0];
  });
}

KERNEL stretch_rows(const Args a) {
  for_each_spot(a.grid, [&](const Spot& spot) {
    const auto rows =
        sum_over_taps(a, spot, [&](At at) { return inputs_around(a, at, spot.lane); });
    spot.each([&](int b, At at) {
      a.result.write(at, a.epilogue(at, vec_of<VEC>([&](int j) {
        const int i = 1 + j / FACTOR, units = 2 * (j % FACTOR) + 1 - FACTOR;
        const Real weight = Real(units < 0 ? -units : units) / (2 * FACTOR);
        const Real own = rows[b][i], other = rows[b][units < 0 ? i - 1 : i + 1];
        return LINEAR ? own * (1 - weight) + other * weight : own;
      })));
    });
  });
}
