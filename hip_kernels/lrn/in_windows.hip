// Local response normalization (formulas in lrn.h), for any window.
//
// A thread takes one element of several planes. Reads each input once, and again from the caches
// for every window that it lies in. Writes the result once.
#include "lrn/lrn.h"
#include "window/sliding.h"

struct Args : Lrn {
  Grid grid;
  Sliding width;
  Sliding height;
  Sliding depth;
};

KERNEL normalize_windows(const Args a) {
  for_each_spot(a.grid, [&](const Spot& spot) {
    const auto sums_at = [&](const Spot& where, Real scale) {
      return sum_over_taps(a, where, [&](At at) { return a.terms(at, scale); });
    };
    const Results sums = sums_at(spot, 1);
    spot.each([&](int b, At at) {
      const auto again = [&](Real scale) {
        return Vec<Real, VEC>(sums_at(spot.afresh(), scale)[b]);
      };
      a.write_result(at, sums[b], again);
    });
  });
}
