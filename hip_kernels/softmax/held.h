// Rows in registers, whichever way their packs lie. Include it after forward.h or backward.h.
//
// If packs lie ACROSS rows, a team is one thread. Its HeldRow is a column of packs, which belong to
// VEC neighbouring rows of the softmax.
#pragma once
#include "reductions/row_tiles.h"

struct Args : Softmax {
  Rows rows;
};

DEVICE At place(At held) { return ACROSS ? At{held.inner / VEC, held.outer * VEC} : held; }

template <class Operand>
DEVICE Held<Operand> hold(const HeldRow& row, const Operand& operand) {
  Held<Operand> held{};
  UNROLLED for (int k = 0; k < PACKS; ++k) {
    row.fetch(k, [&](At at) { held[k] = operand.template load<VEC>(place(at)); });
  }
  return held;
}

// The team's totals of terms(k, at), over the packs that it holds.
template <class Combine, class Terms>
DEVICE auto held_totals(Team<LANES>& team, const HeldRow& row, Terms terms) {
  Totals<Combine, SEGMENTS> totals;
  // The width is never 0: the branch only stops the compiler from delaying the loads.
  if (!DELAYS_LOADS || LOOPS || row.rows.width > 0) {
    row.each([&](int k, At at) { totals.add(terms(k, at)); });
  }
  const auto mine = totals.values();
  return vec_of<SEGMENTS>([&](int i) { return team.reduce(mine[i], Combine{}); });
}
