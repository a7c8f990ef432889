// Local response normalization (formulas in lrn.h), for any window.
//
// A thread takes one element of several planes. Reads each input once, and again from the caches
// for every window that it lies in. Writes the result once.
#include "lrn/lrn.h"
#include "windows/sliding.h"

struct Args : Lrn {
  Grid grid;
  Sliding width;
  Sliding height;
  Sliding depth;
};

KERNEL normalize_windows(const Args a) {
  for_each_spot(a.grid, [&](const Spot& spot) {
    const Results sums = sum_over_taps(a, spot, [&](At at) { return a.terms(at); });
    spot.each([&](int b, At at) {
      a.write_result(at, sums[b], [&](int i, auto term) {
        const auto terms = [&](At other) {
          const Real one = term({other.outer, other.inner + i});
          return vec_of<VEC>([&](int) { return one; });
        };
        return sum_over_taps(a, spot.afresh(), terms)[b][0];
      });
    });
  });
}
