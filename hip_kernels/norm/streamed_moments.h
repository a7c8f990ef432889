// The moments of data that streams past once. The pivot follows the mean from batch to batch.
#pragma once
#include "common/walk.h"
#include "norm/statistics.h"

// Leaves each tile's moments in partials[part][group]. load(at) gives a pack of VEC elements.
template <class AWalk, class Load>
DEVICE void stream_moments(const Split& split, const Population& population, Moments* partials,
                           Load load) {
  for_each_tile<AWalk>(split, [&](const AWalk& walk) {
    Vec<Moments, VEC> moments{};
    if (CENTRED && walk.has_work()) {
      const Vec<Real, VEC> first = widen(load(walk.start())) * population.shrink;
      UNROLL for (int i = 0; i < VEC; ++i) moments[i].pivot = first[i];
    }
    const auto add = [&](At, const decltype(load(At{}))& pack) {
      const Vec<Real, VEC> values = widen(pack) * population.shrink;
      UNROLL for (int i = 0; i < VEC; ++i) moments[i].add(values[i]);
    };
    const auto follow_mean = [&] {
      const Real share = rough_quotient(Real(1), moments[0].count);
      UNROLL for (int i = 0; i < VEC; ++i) {
        moments[i].move_pivot(moments[i].pivot + moments[i].sum * share);
      }
    };
    walk.each(load, add, follow_mean);
    walk.reduce_into(partials, moments, Merge{});
  });
}
