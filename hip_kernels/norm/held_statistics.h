// The statistics of a row in registers, mostly in one pass over them.
#pragma once
#include "common/row_tiles.h"
#include "norm/statistics.h"

// A row's mean is guessed from its first four elements, which load in pieces.
constexpr int PIECE = min_of<VEC, 4>;
using Sample = Vec<PackOf<X, PIECE>, 4 / PIECE>;

template <class Load>
DEVICE Sample load_sample(const HeldRow& row, Load load) {
  if (!CENTRED || !row.exists()) return {};
  return vec_of<4 / PIECE>([&](int k) {
    return load(At{row.index, k == 0 || k * PIECE < row.rows.width ? k * PIECE : 0});
  });
}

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
                                  const Sample& sample, const Population& population) {
  const auto value = [&](int i) { return widen(sample[i / PIECE])[i % PIECE] * population.shrink; };
  // By pairs, so that constant data gives itself exactly.
  const Real guess = CENTRED ? ((value(0) + value(1)) + (value(2) + value(3))) * Real(0.25) : 0;
  Moments moments = moments_about(guess, team, row, x, population);
  if constexpr (CENTRED) {
    // A guess within 1.5 deviations costs the variance less than two bits. If it is further out,
    // or the squares overflowed, the sums are taken again about the mean that they gave.
    const Real miss = moments.sum * population.inverse_count;
    const bool close = miss * moments.sum <= Real(0.7) * moments.squares &&
                       math::is_finite(moments.squares * population.square_weight);
    if (team.any_in_wave(!close)) {
      keep_packed(x);
      const Moments again = moments_about(guess + miss, team, row, x, population);
      if (!close) moments = again;
    }
  }
  keep_packed(x);
  return moments.statistics(population);
}
