// Pooling (formula in forward.h) whose windows overlap, a strip to a thread: see windows/strips.h.
//
// A step is a row of y. They go from last to first, as taps do. Reads x once, and again from the
// caches for each tap of a row. Writes y once.
#include "pool/forward.h"
#include "pool/padded.h"
#include "windows/strips.h"

struct Args : Forward {
  Pooling walked;
  Pooling width;
  Pooling height;
  Pooling depth;
  Strips strips;
};

struct Sums {
  Vec<Real, VEC> values = {};

  DEVICE void add(const Sums& other) { values = values + other.values; }
};

using Pooled = Conditional<MAXIMUM, Maxima, Sums>;

using OwnStrip = Strip<Args>;

// A row of padding stands for the nearest one, or in a sum for 0.
DEVICE void pool_row(const Args& a, const OwnStrip& strip, Index wanted, Maxima& maxima) {
  const Index row = a.walked.nearest(wanted);
  if (STEPS == 1 && row != wanted) return;  // it has that row already, or will come to it
  maxima = {};
  strip.each(row, [&](const Tap& tap, At at) {
    maxima.add({a.x.read<VEC>(at), Winners{} + Winner(BY_POSITION ? tap.position : tap.number)});
  });
  maxima.winners = maxima.winners + Winner(row * a.strips.row_winners.value);
}

DEVICE void pool_row(const Args& a, const OwnStrip& strip, Index wanted, Sums& sums) {
  const Index row = a.walked.nearest(wanted);
  if (STEPS > 1 || row == wanted) sums = {strip.sum(row, [&](At at) { return a.x.read<VEC>(at); })};
  sums = {vec_of<VEC>([&](int i) { return math::pick(row == wanted, sums.values[i], Real(0)); })};
}

DEVICE void write(const Args& a, const OwnStrip& strip, Index output, Maxima maxima) {
  const Index start = output * STRIDE - a.walked.before;
  if (!BY_POSITION) maxima.winners = maxima.winners - Winner(start * a.strips.row_winners.value);
  a.write(strip.result_at(output), maxima);
}

DEVICE void write(const Args& a, const OwnStrip& strip, Index output, const Sums& sums) {
  const Real n = Real(a.walked.extent(output) * count_in_window(a, strip.spot));
  const auto shrunk_sums = [&](Real scale) {
    const auto window = a.walked.window<false>(output);
    Sums again;
    for (Index k = 0; k < window.count; ++k) {
      const auto shrunk = [&](At at) { return a.x.read<VEC>(at) * scale; };
      again.add({strip.sum(window.tap(k).position, shrunk)});
    }
    return Results{{again.values}};
  };
  const At at = strip.result_at(output);
  a.y.write(at, a.epilogue(at, means_of({{sums.values}}, n, shrunk_sums)[0]));
}

KERNEL pool_in_strips(const Args a) {
  for_each_spot(a.grid, [&](const Spot& in_grid) {
    const OwnStrip strip(a, a.strips, in_grid);
    Pooled open[OPEN], latest;  // window j of a step is that of the row of y j before it
    NO_UNROLL for (Index first = strip.end + OPEN - 2; first >= strip.begin; first -= STEPS) {
      Pooled done[STEPS];
      UNROLLED for (int s = 0; s < STEPS; ++s) {
        UNROLLED for (int i = STRIDE - 1; i >= 0; --i) {
          pool_row(a, strip, (first - s) * STRIDE - a.walked.before + i, latest);
          UNROLLED for (int j = 0; j * STRIDE + i < SIZE; ++j) open[j].add(latest);
        }
        done[s] = open[0];
        UNROLLED for (int j = 0; j < OPEN; ++j) open[j] = j + 1 < OPEN ? open[j + 1] : Pooled{};
      }
      UNROLLED for (int s = 0; s < STEPS; ++s) {
        if (strip.owns(first - s)) write(a, strip, first - s, done[s]);
      }
    }
  });
}
