// Taps: the positions of the source that one result gathers from, along RANK axes.
//
// A primitive says what happens along one axis, in a struct with these members:
//
//   results, sources           the two extents
//   size                       how many numbers its taps can have
//   window<FIXED>(result)      something with `count`, and tap(k) for each k below that
//
// Where the plan gives an axis a number of TAPS, its loop is FIXED to that many instead.
#pragma once
#include "reductions/totals.h"
#include "windows/grid.h"

struct Tap {
  Index position;  // always one that may be read
  bool counts;
  Real weight;
  Index number;  // its place in a pooling window
};

template <int AXIS, class Axis, class Visit>
DEVICE void each_tap_along(const Axis& axis, Index result, const Tap& slower, Visit visit) {
  constexpr int TAPS = AXIS == 0 ? WIDTH_TAPS : AXIS == 1 ? HEIGHT_TAPS : DEPTH_TAPS;
  if constexpr (AXIS >= RANK) {
    visit(slower);
  } else {
    const auto window = axis.template window<(TAPS > 0)>(result);
    const auto one = [&](Index k) {
      const Tap tap = window.tap(k);
      visit(Tap{slower.position * axis.sources + tap.position, slower.counts && tap.counts,
                slower.weight * tap.weight, slower.number * axis.size + tap.number});
    };
    if constexpr (TAPS > 0) {
      UNROLLED for (int k = 0; k < TAPS; ++k) one(k);
    } else {
      for (Index k = 0; k < window.count; ++k) one(k);
    }
  }
}

// A result's index along each axis, the last first. `axes` has width, height and depth.
template <class Axes>
DEVICE Vec<Index, 3> coordinates(const Axes& axes, Index position) {
  const Index row = RANK > 1 ? axes.width.results.divide(position) : 0;
  const Index slice = RANK > 2 ? axes.height.results.divide(row) : 0;
  return {{position - row * axes.width.results.value, row - slice * axes.height.results.value,
           slice}};
}

// Calls visit(b, tap, at) for each tap of each of the spot's packs.
template <class Axes, class Visit>
DEVICE void each_tap(const Axes& axes, const Spot& spot, Visit visit) {
  const Vec<Index, 3> result = coordinates(axes, spot.position);
  each_tap_along<2>(axes.depth, result[2], Tap{0, true, 1, 0}, [&](const Tap& slice) {
    each_tap_along<1>(axes.height, result[1], slice, [&](const Tap& row) {
      each_tap_along<0>(axes.width, result[0], row, [&](const Tap& tap) {
        UNROLLED for (int b = 0; b < UNROLL; ++b) visit(b, tap, spot.at(b, tap.position));
      });
      // AMD has at most 63 loads in flight. Asked for more, hipRTC 6 may issue the rest one by one.
      if constexpr (UNROLL * WIDTH_TAPS * HEIGHT_TAPS > 63) issue_loads();
    });
  });
}

using Results = Vec<Vec<Real, VEC>, UNROLL>;

// For each pack, the sum of weight * term(at) over the taps that count. If windows are LONG, each
// addition's rounding error is carried along.
template <class Axes, class Term>
DEVICE auto sum_over_taps(const Axes& axes, const Spot& spot, Term term) {
  constexpr int N = sizeof(term(At{})) / sizeof(Real);
  Vec<Vec<Real, N>, UNROLL> sums{};
  Totals<Add, N> carried[UNROLL];
  each_tap(axes, spot, [&](int b, const Tap& tap, At at) {
    const Vec<Real, N> more = sums[b] + term(at) * tap.weight;
    const auto counted =
        vec_of<N>([&](int i) { return math::pick(tap.counts, more[i], sums[b][i]); });
    if constexpr (LONG) {
      carried[b].add(counted);
      carried[b].carry();
    } else {
      sums[b] = counted;
    }
  });
  return LONG ? vec_of<UNROLL>([&](int b) { return carried[b].values(); }) : sums;
}
