// A RAGGED row is no whole number of packs. Its last pack moves back to end with the row, so every
// load is whole, and the elements that it then has in common with the one before are foreign to it.
#pragma once
#include "common/math.h"
#include "common/view.h"

// An unaligned load is followed by arithmetic, which in a branch would wait for it there.
constexpr bool ALWAYS_LOADS = BRANCH_FREE_LOADS || RAGGED;

// The pack that would start at `at`, in a row of this width.
template <int N>
DEVICE At pack_in_row(At at, Index width) {
  if constexpr (!RAGGED || N == 1) return at;
  const Index start = math::smaller(at.inner, width - N);
  u32 foreign = (1u << (at.inner - start) % N) - 1;
  settle(foreign);  // or AMD keeps each bit in two scalar registers
  return {at.outer, start, 0, foreign};
}

// A View of values that all rows share. Its packs can be aligned, but for one that has moved back.
template <class List>
struct SharedRow {
  using Element = typename List::Element;
  List list;

  template <int N>
  DEVICE Pack<Element, N> load(At at) const {
    if (List::IS_VECTOR && u32(at.inner) % N) return load_unaligned<N>(list.address(at));
    return list.template load<N>(at);
  }
};

// The column of the element that would be at this one. If it has none, the width or more.
template <int N>
DEVICE Index column_in_row(Index column, Index width) {
  const Index whole = width / N * N, moved = column - (whole + N - width);
  if (!RAGGED || N == 1 || column < whole) return column;
  return moved < whole ? width : moved;
}

// With 0 for the foreign ones.
template <int N>
DEVICE Vec<Real, N> own_part(At at, const Vec<Real, N>& values) {
  Vec<Real, N> own = values;
  if (RAGGED && at.foreign) {
    UNROLLED for (int i = 0; i < N; ++i) own[i] = math::pick(at.foreign >> i & 1, Real(0), own[i]);
  }
  return own;
}

DEVICE int foreign_count(At at) { return __popc(at.foreign); }
