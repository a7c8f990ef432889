// The statistics of a row in registers, mostly in one pass over them.
#pragma once
#include "common/row_tiles.h"
#include "norm/statistics.h"

// The elements at the start of a row from which its mean is guessed.
constexpr int SAMPLE = min_of<VEC, 4>;

template <class Packs>
DEVICE Moments moments_about(Real pivot, Team<LANES>& team, const HeldRow& row, const Packs& x,
                             const Population& population) {
  Moments moments{0, pivot, 0, 0};
  // No row is empty, but a load cannot be put off past a branch.
  constexpr bool BRANCH = PUTS_OFF_LOADS && !LOOPS && (CENTRED || PACKS > 2);
  if (!BRANCH || row.rows.width > 0) {
    row.each([&](int k, At) { moments.add(widen(x[k]) * population.shrink); });
  }
  if constexpr (CENTRED) {
    const auto sums = team.reduce(Vec<Real, 2>{{moments.sum, moments.squares}}, Add{});
    return {0, pivot, sums[0], sums[1]};
  } else {
    return {0, 0, 0, team.reduce(moments.squares, Add{})};
  }
}

// `sample` is the same in all the team's threads. A team of several waves must be the whole block.
template <class Packs>
DEVICE Statistics held_statistics(Team<LANES>& team, const HeldRow& row, Packs& x,
                                  const Vec<Real, SAMPLE>& sample, const Population& population) {
  const Real guess = CENTRED ? pivot_among(sample * population.shrink) : 0;
  Moments moments = moments_about(guess, team, row, x, population);
  if constexpr (CENTRED) {
    // A guess within 2.4 deviations costs the variance less than three bits. If it is further out,
    // or the squares overflowed, the sums are taken again about the mean that they gave.
    const Real miss = moments.sum * population.inverse_count;
    const bool close =
        miss * moments.sum <= Real(0.85) * moments.squares && math::is_finite(moments.squares);
    if (team.any_in_wave(!close)) {
      keep_packed(x);
      const Moments again = moments_about(guess + miss, team, row, x, population);
      if (!close) moments = again;
    }
  }
  keep_packed(x);
  return moments.statistics(population);
}
