// HeldRow: a thread's part of a row that stays in registers between passes.
//
// A team of LANES threads takes a row, and a block takes TEAMS rows: a tile. Each thread holds up
// to PACKS packs of VEC elements, a team's width apart, so that the team's accesses coalesce.
// The first FULL_PACKS are inside any row of this size class, and need no check.
#pragma once
#include "reductions/ragged.h"
#include "reductions/team.h"

constexpr int TEAMS = THREADS / LANES;
// Whether a team past the last row loads that row again, which spares NARROW packs a test each.
constexpr bool ANY_ROW_LOADS = ALWAYS_LOADS || (NARROW && TEAMS > 1);

template <class Operand>
using Held = Vec<PackOf<Operand, VEC>, PACKS>;

// Call between two passes: widening a pack again costs less than keeping it widened in registers.
template <class T>
DEVICE void keep_packed(Vec<Pack<T, VEC>, PACKS>& held) {
  if constexpr (VEC * sizeof(T) >= 4) {
    UNROLLED for (int k = 0; k < PACKS; ++k) {
      UNROLLED for (u32& word : held[k].words) forget_derived(word);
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

  // The tile starts `back` rows before its usual place.
  DEVICE HeldRow(const Rows& rows, Index tile, Index back = 0)
      : rows(rows), index(tile * TEAMS - back + Index(threadIdx.x / LANES % TEAMS)) {}

  // A team past the last row has no data, but still takes part in shuffles and barriers.
  DEVICE bool exists() const { return index < rows.count; }
  DEVICE bool leads() const { return exists() && threadIdx.x % LANES == 0; }

  // Where this thread's pack k is, and whether the row reaches that far.
  DEVICE At start(int k) const { return {index, Index(threadIdx.x % LANES + k * LANES) * VEC}; }
  DEVICE At at(int k) const {
    if constexpr (RAGGED) {
      if (k >= FULL_PACKS) return pack_in_row<VEC>(start(k), rows.width);
    }
    return start(k);
  }
  DEVICE bool reaches(int k) const { return k < FULL_PACKS || start(k).inner < rows.width; }
  DEVICE bool has(int k) const {
    return exists() && (k < FULL_PACKS || start(k).inner < rows.width);
  }

  // Calls visit(k, at) for each of this thread's packs.
  template <class Visit>
  DEVICE void each(Visit visit) const {
    if (!exists()) return;  // tested once, or each pack would get its own branch
    UNROLLED for (int k = 0; k < PACKS; ++k) {
      if (reaches(k)) visit(k, at(k));
    }
  }

  // Where pack k is or, if this thread has none, some other pack that can be read.
  DEVICE Index readable_index() const { return exists() ? index : rows.count - 1; }
  DEVICE At readable(int k) const { return {readable_index(), reaches(k) ? at(k).inner : 0}; }

  // Calls load(at) for pack k. Under ALWAYS_LOADS, a thread without one loads another pack.
  template <class Load>
  DEVICE void fetch(int k, Load load) const {
    if constexpr (ALWAYS_LOADS) load(readable(k));
    else if (ANY_ROW_LOADS && reaches(k)) load(At{readable_index(), at(k).inner});
    else if (!ANY_ROW_LOADS && has(k)) load(at(k));
  }

  // Calls visit(at) for each of this thread's packs, without unrolling, to save registers.
  template <class Visit>
  DEVICE void loop(Visit visit) const {
    NO_UNROLL for (int k = 0; k < PACKS; ++k) {
      if (has(k)) visit(at(k));
    }
  }

  template <class Operand>
  DEVICE Held<Operand> load(const Operand& operand) const {
    Held<Operand> held{};
    UNROLLED for (int k = 0; k < PACKS; ++k) {
      fetch(k, [&](At at) { held[k] = operand.template load<VEC>(at); });
    }
    return held;
  }
};
