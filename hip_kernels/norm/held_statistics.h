// The statistics of a row in registers, in two passes over them.
#pragma once
#include "common/held_row.h"
#include "norm/statistics.h"

// `origin` is any one of the row's values, the same in all the team's threads.
template <class Packs>
DEVICE Statistics held_statistics(Team<LANES>& team, const HeldRow& row, const Packs& x,
                                  Real origin, const Population& population) {
  Moments moments{};

  // First pass: a pivot. Measured from the origin, constant data gives itself exactly.
  if constexpr (CENTRED) {
    Real total = 0;
    row.each([&](int k, At) { total += sum(widen(x[k]) - origin); });
    total = team.reduce(total, Add{});
    moments.pivot = (origin + total * population.inverse_count) * population.shrink;
  }

  // Second pass: the sums about it.
  row.each([&](int k, At) {
    const Vec<Real, VEC> values = widen(x[k]) * population.shrink;
    UNROLL for (int i = 0; i < VEC; ++i) moments.add(values[i]);
  });
  if constexpr (CENTRED) {
    const auto sums = team.reduce(Vec<Real, 2>{{moments.sum, moments.squares}}, Add{});
    moments.sum = sums[0];
    moments.squares = sums[1];
  } else {
    moments.squares = team.reduce(moments.squares, Add{});
  }
  return moments.statistics(population);
}
