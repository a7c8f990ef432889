// The moments of data that streams past once. The pivot follows the mean from batch to batch.
#pragma once
#include "common/walk.h"
#include "norm/statistics.h"

// This thread's moments for each of its groups. load(at) gives a pack of VEC elements.
template <class AWalk, class Load>
DEVICE Vec<Moments, AWalk::GROUPS> streamed_moments(const AWalk& walk, const Population& population,
                                                    Load load) {
  constexpr int GROUPS = AWalk::GROUPS;
  using Loaded = decltype(load(At{}));
  Vec<Moments, GROUPS> moments{};
  const auto follow_mean = [&] {
    const Real share = rough_quotient(Real(1), moments[0].count);
    UNROLL for (int i = 0; i < GROUPS; ++i) {
      moments[i].move_pivot(moments[i].pivot + moments[i].sum * share);
    }
  };
  const auto begin_batch = [&](const Loaded& first) {
    if (moments[0].count > 0) return follow_mean();
    const Vec<Real, VEC> values = widen(first) * population.shrink;
    UNROLL for (int i = 0; i < GROUPS; ++i) {
      if constexpr (CENTRED) moments[i].pivot = GROUPS == 1 ? pivot_among(values) : values[i];
    }
  };
  const auto add = [&](At, const Loaded& pack) {
    const Vec<Real, VEC> values = widen(pack) * population.shrink;
    if constexpr (GROUPS == 1) moments[0].add(values);
    else UNROLL for (int i = 0; i < VEC; ++i) moments[i].add(values[i]);
  };
  walk.each(load, add, begin_batch);
  if (walk.has_work()) follow_mean();
  return moments;
}
