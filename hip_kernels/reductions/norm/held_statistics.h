// The statistics of a row in registers, mostly in one pass over them.
//
// The kernel's Args must define load_input<N>(at), which loads N of the values to be normalized.
#pragma once
#include "reductions/norm/statistics.h"
#include "reductions/row_tiles.h"

// A row's mean is guessed from its first four elements, which load in pieces.
constexpr int PIECE = min_of<VEC, 4>;

template <class Args>
DEVICE auto load_sample(const Args& a, const HeldRow& row) {
  using Sample = Vec<decltype(a.template load_input<PIECE>(At{})), 4 / PIECE>;
  if (!CENTRED || !(ANY_ROW_LOADS || row.exists())) return Sample{};
  return vec_of<4 / PIECE>([&](int k) {
    const bool in_any_row = k == 0 || (ANY_ROW_LOADS && k * PIECE < FULL_PACKS * LANES * VEC);
    const Index column = in_any_row || k * PIECE < row.rows.width ? k * PIECE : 0;
    const Index index = ANY_ROW_LOADS ? row.readable_index() : row.index;
    return a.template load_input<PIECE>({index, column});
  });
}

// Empty moments whose pivot is the sample's mean. Summing by pairs makes that exact for constant
// data.
template <class Sample>
DEVICE Moments about_guess(const Sample& sample, Real scale) {
  const auto value = [&](int i) { return widen(sample[i / PIECE])[i % PIECE] * scale; };
  const Real sum = (value(0) + value(1)) + (value(2) + value(3));
  return Moments::about(CENTRED ? sum * Real(0.25) : 0, scale);
}

template <class T, int N>
DEVICE void add_pack(Moments& moments, At at, const Pack<T, N>& pack) {
  const Vec<Real, N> values = widen(pack);
  moments.add(own_part(at, vec_of<N>([&](int i) { return moments.deviation(values[i]); })));
}

// The threads' moments must have one pivot and one scale.
DEVICE Moments team_moments(Team<LANES>& team, Moments own) {
  if constexpr (CENTRED) {
    const auto sums = team.reduce(Vec<Real, 2>{{own.sum, own.squares}}, Add{});
    own.sum = sums[0];
    own.squares = sums[1];
  } else {
    own.squares = team.reduce(own.squares, Add{});
  }
  return own;
}

// Adds the whole row to the empty moments that start() gives.
template <class Start, class Packs>
DEVICE Moments add_row(Start start, Team<LANES>& team, const HeldRow& row, const Packs& x) {
  Moments moments = Moments::about(0, 1);
  // The width is never 0: the branch only stops the compiler from delaying the loads.
  constexpr bool BRANCH = DELAYS_LOADS && !LOOPS && (CENTRED || PACKS > 2);
  if (!BRANCH || row.rows.width > 0) {
    moments = start();
    row.each([&](int k, At at) { add_pack(moments, at, x[k]); });
  }
  return team_moments(team, moments);
}

DEVICE Real guess_error(const Moments& moments, const Population& population) {
  return moments.sum * population.inverse_count;
}

// A guess within 1.5 deviations costs the variance less than two bits. Infinite sums give false.
DEVICE bool guessed_well(const Moments& moments, const Population& population) {
  const Real bound = Real(0.7) * moments.squares;
  return !CENTRED || math::fma(guess_error(moments, population), moments.sum, -bound) <= 0;
}

// Whether the squares overflowed, or may have underflowed. A sum of 0 is trusted if the pivot is
// not tiny, or the row is all zeros: such rows are common, and would otherwise take the slow path.
template <class Packs>
DEVICE bool squares_are_lost(Team<LANES>& team, const HeldRow& row, const Packs& x,
                             const Moments& moments, const Population& population) {
  u32 bits = 0;
  UNROLLED for (int k = 0; k < PACKS; ++k) {
    UNROLLED for (const auto word : x[k].words) bits |= word;
  }
  if (ANY_ROW_LOADS && !row.exists()) bits = 0;  // x holds another row's data
  const bool zeros = !team.reduce(bits, [](u32 a, u32 b) { return a | b; });
  const bool constant = moments.squares == 0 && math::fabs(moments.pivot) > Real(0x1p-20);
  return !zeros && !constant && !within_range(moments.squares * population.inverse_count);
}

// The moments of the row scaled to about 1, whose squares stay in range. This rare path reads
// memory again, in loops: holding the row would cost the usual path registers.
template <class Args>
DEVICE Moments scaled_moments(const Args& a, Team<LANES>& team, const HeldRow& row) {
  Real largest = 0;
  row.loop([&](At at) {
    const Vec<Real, VEC> values = widen(a.template load_input<VEC>(at));
    UNROLLED for (int i = 0; i < VEC; ++i) largest = math::larger(largest, math::fabs(values[i]));
  });
  const Real scale = normalizing_scale(team.reduce(largest, Largest{}));
  Moments moments = about_guess(load_sample(a, row), scale);
  NO_UNROLL for (int pass = 0; pass < 1 + CENTRED; ++pass) {
    moments = Moments::about(moments.pivot + guess_error(moments, a.population), scale);
    row.loop([&](At at) { add_pack(moments, at, a.template load_input<VEC>(at)); });
    moments = team_moments(team, moments);
  }
  return moments;
}

// Calls finish_held(statistics) or, if the squares of a row in this wave were lost,
// finish_from_memory(statistics), which must not use x.
//
// `sample` is the same in all the team's threads. A team of several waves must be the whole block.
template <class Args, class Packs, class Sample, class FinishHeld, class FinishFromMemory>
DEVICE void with_statistics(const Args& a, Team<LANES>& team, const HeldRow& row, Packs& x,
                            const Sample& sample, FinishHeld finish_held,
                            FinishFromMemory finish_from_memory) {
  const Population& population = a.population;
  const auto in_range = [&](const Moments& moments) {
    return !RESCALES || within_range(moments.squares * population.inverse_count);
  };
  Moments moments = add_row([&] { return about_guess(sample, 1); }, team, row, x);
  const bool close = guessed_well(moments, population);
  if ((CENTRED || RESCALES) && team.any_in_wave(!(close & in_range(moments)))) {
    if constexpr (CENTRED) {
      keep_packed(x);
      const Real mean = moments.pivot + guess_error(moments, population);
      const Moments again = add_row([&] { return Moments::about(mean, 1); }, team, row, x);
      if (!close) moments = again;
    }
    if (RESCALES && team.any_in_wave(!in_range(moments))) {
      const bool lost = squares_are_lost(team, row, x, moments, population);
      if (team.any_in_wave(lost)) {
        const Moments scaled = scaled_moments(a, team, row);
        if (lost) moments = scaled;
        return finish_from_memory(moments.statistics(population));
      }
    }
  }
  keep_packed(x);
  finish_held(moments.statistics(population));
}
