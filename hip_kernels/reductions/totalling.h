// The two launches of any reduction, which loops/reductions/totalling.py plans.
//
// Blocks Walk through the segments. A tile that has all of a segment's members gives the result;
// any other gives a partial total for the second launch. With OWN_COLUMNS, each thread reduces a
// pack of short segments alone.
//
// A kernel file derives its Args from Reduction, and defines these methods:
//
//   load(at)            loads the inputs of one pack
//   terms(at, loaded)   that pack's VEC terms; it is called once for each pack, so it may write
//   emit(at, totals)    stores the totals of N segments, from number at.inner on
#pragma once
#include "reductions/fold.h"
#include "reductions/totals.h"
#include "reductions/walk.h"

struct Reduction {
  Real* partials;  // [part][column], with TOTAL_VALUES values for each
  Split reduce;
  Split finish;
  Fold fold;
};

template <class T>
DEVICE Scratch<T> partials_as(const Reduction& a) {
  static_assert(sizeof(T) <= TOTAL_VALUES * sizeof(Real), "partials is too small");
  return {reinterpret_cast<T*>(a.partials)};
}

template <class Args, class Combine>
DEVICE void reduce_tiles(const Args& a, Combine combine) {
  using SegmentWalk = Walk<ACROSS, LANES, VEC, UNROLL, true>;
  using Loaded = decltype(a.load(At{}));
  using Total = typename Totals<Combine, 1>::Total;
  for_each_tile<SegmentWalk, FORWARDS, OVERSIZED>(a.reduce, [&](const SegmentWalk& walk) {
    const auto load = [&](At at) { return a.load(at); };
    const auto terms = [&](At at, const Loaded& loaded) { return a.terms(at, loaded); };
    const auto mine = streamed_totals(walk, load, terms, combine);
    if constexpr (OWN_COLUMNS) {
      if (walk.segment < a.reduce.segments) a.emit(At{0, walk.segment}, mine);
    } else {
      walk.reduce(mine, combine, [&](Index column, Total total) {
        if (!FOLDED && a.reduce.parts == 1) a.emit(At{0, column}, Vec<Total, 1>{{total}});
        else partials_as<Total>(a)[walk.part * a.reduce.segments + column] = total;
      });
    }
  });
}

template <class Args, class Combine>
DEVICE void finish_tiles(const Args& a, Combine combine) {
  if constexpr (!OWN_COLUMNS) {
    using Finish = Walk<true, FINISH_LANES, 1, FINISH_UNROLL>;
    using Total = typename Totals<Combine, 1>::Total;
    using One = Vec<Total, 1>;
    for_each_tile<Finish>(a.finish, [&](const Finish& walk) {
      const auto load = [&](At at) { return partials_as<One>(a)[a.fold(at)]; };
      const auto emit = [&](Index segment, Total total) { a.emit(At{0, segment}, One{{total}}); };
      const One mine = streamed_totals(walk, load, [](At, One part) { return part; }, combine);
      walk.reduce(mine, combine, emit);
    });
  }
}
