// The two launches of any reduction, which primitives/reduce/variants.py plans.
//
// Blocks Walk through the groups. Where a tile has all of a group's members it gives the result,
// and otherwise a partial total for the second launch. With OWN_COLUMNS, a thread has a pack of
// short groups to itself, and the threads never meet.
//
// A kernel file derives its Args from Reduction, and gives it
//
//   load(at)            what it needs from memory for the pack at a place
//   terms(at, loaded)   that pack's VEC terms; it is called once for each pack, so it may write
//   emit(at, totals)    what to do with the totals of N groups, from number at.inner on
#pragma once
#include "common/fold.h"
#include "common/totals.h"
#include "common/walk.h"

struct Reduction {
  Real* partials;  // [part][column]
  Split reduce;
  Split finish;
  Fold fold;
};

template <class Combine, class Args>
DEVICE void reduce_tiles(const Args& a) {
  using GroupWalk = Walk<ACROSS, LANES, VEC, BATCH, true>;
  using Loaded = decltype(a.load(At{}));
  for_each_tile<GroupWalk, FORWARDS, OVERSIZED>(a.reduce, [&](const GroupWalk& walk) {
    const auto load = [&](At at) { return a.load(at); };
    const auto terms = [&](At at, const Loaded& loaded) { return a.terms(at, loaded); };
    const auto mine = streamed_totals<Combine>(walk, load, terms);
    if constexpr (OWN_COLUMNS) {
      if (walk.group < a.reduce.groups) a.emit(At{0, walk.group}, mine);
    } else {
      walk.reduce(mine, Combine{}, [&](Index column, Real total) {
        if (!FOLDED && a.reduce.parts == 1) a.emit(At{0, column}, Vec<Real, 1>{{total}});
        else a.partials[walk.part * a.reduce.groups + column] = total;
      });
    }
  });
}

template <class Combine, class Args>
DEVICE void finish_tiles(const Args& a) {
  if constexpr (!OWN_COLUMNS) {
    using Finish = Walk<true, FINISH_LANES, 1, FINISH_BATCH>;
    using Total = Vec<Real, 1>;
    for_each_tile<Finish>(a.finish, [&](const Finish& walk) {
      const auto load = [&](At at) { return Total{{a.partials[a.fold(at)]}}; };
      const auto emit = [&](Index group, Real total) { a.emit(At{0, group}, Total{{total}}); };
      const Total mine = streamed_totals<Combine>(walk, load, [](At, Total part) { return part; });
      walk.reduce(mine, Combine{}, emit);
    });
  }
}
