// HeldRow: a thread's share of a row that stays in registers between passes.
//
// A team of LANES threads takes a row, and a block takes TEAMS rows: a tile. Each thread holds up
// to PACKS packs of VEC elements, a team's width apart, so that the team's accesses coalesce.
// The first FULL_PACKS are inside any row of this size class, and need no check.
#pragma once
#include "common/reduce.h"
#include "common/view.h"

constexpr int TEAMS = THREADS / LANES;

template <class Operand>
using Held = Vec<PackOf<Operand, VEC>, PACKS>;

// Between two passes: widening a pack again is cheaper than the registers to keep it widened.
template <class T>
DEVICE void keep_packed(Vec<Pack<T, VEC>, PACKS>& held) {
  if constexpr (VEC * sizeof(T) >= 4) {
    UNROLL for (int k = 0; k < PACKS; ++k) {
      UNROLL for (u32& word : held[k].words) forget_derived(word);
    }
  }
}

struct HeldRow {
  Index index;
  Index width;  // 0 for a team past the last row, which only keeps the others company

  DEVICE HeldRow(Index tile, Index rows, Index row_width)
      : index(tile * TEAMS + Index(threadIdx.x / LANES)), width(index < rows ? row_width : 0) {}

  DEVICE bool exists() const { return width > 0; }
  DEVICE bool leads() const { return exists() && threadIdx.x % LANES == 0; }

  // Calls visit(k, at) for each of this thread's packs.
  template <class Visit>
  DEVICE void each(Visit visit) const {
    UNROLL for (int k = 0; k < PACKS; ++k) {
      const Index column = Index(threadIdx.x % LANES + k * LANES) * VEC;
      if (k < FULL_PACKS ? exists() : column < width) visit(k, At{index, column});
    }
  }

  template <class Operand>
  DEVICE Held<Operand> load(const Operand& operand) const {
    Held<Operand> held{};
    each([&](int k, At at) { held[k] = operand.template load<VEC>(at); });
    return held;
  }
};
