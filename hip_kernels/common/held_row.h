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

struct Rows {
  Index count;
  Index width;
};

struct HeldRow {
  const Rows& rows;
  Index index;

  DEVICE HeldRow(const Rows& rows, Index tile)
      : rows(rows), index(tile * TEAMS + Index(threadIdx.x / LANES % TEAMS)) {}

  // A team past the last row only keeps the others company.
  DEVICE bool exists() const { return index < rows.count; }
  DEVICE bool leads() const { return exists() && threadIdx.x % LANES == 0; }

  // Where this thread's pack k is, and whether the row reaches that far.
  DEVICE At at(int k) const { return {index, Index(threadIdx.x % LANES + k * LANES) * VEC}; }
  DEVICE bool has(int k) const { return exists() && (k < FULL_PACKS || at(k).inner < rows.width); }

  // Calls visit(k, at) for each of this thread's packs.
  template <class Visit>
  DEVICE void each(Visit visit) const {
    UNROLL for (int k = 0; k < PACKS; ++k) {
      if (has(k)) visit(k, at(k));
    }
  }

  // Calls visit(at) for the same packs, in a loop.
  template <class Visit>
  DEVICE void loop(Visit visit) const {
    NO_UNROLL for (int k = 0; k < PACKS; ++k) {
      if (has(k)) visit(at(k));
    }
  }

  template <class Operand>
  DEVICE Held<Operand> load(const Operand& operand) const {
    Held<Operand> held{};
    each([&](int k, At at) { held[k] = operand.template load<VEC>(at); });
    return held;
  }
};
