// Resampling and its gradient (formula in scaling.h), for any sizes.
//
// A thread takes one result of several planes. Reads the source once, and again from the caches for
// each result that it goes into. Writes the result once.
#include "resample/scaling.h"

KERNEL resample(const Args a) {
  for_each_spot(a.grid, [&](const Spot& spot) {
    const Results totals =
        sum_over_taps(a, spot, [&](At at) { return a.source.read<VEC>(at); });
    spot.each([&](int b, At at) { a.result.write(at, a.epilogue(at, totals[b])); });
  });
}
