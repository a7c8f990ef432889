// If a transpose's side is RAGGED, a row's last pack may overrun its end.
#pragma once
#include "common/math.h"
#include "maps/reorder.h"

// Where to load it from: further back, so that it is whole and the load is in no branch.
template <int N, bool RAGGED>
DEVICE At moved_back(At at, Index end) {
  return RAGGED ? At{at.outer, math::smaller(at.inner, end - N)} : at;
}

// What was loaded from there, with the element at `start` first again. A ragged side's packs are
// whole words, but this is also compiled for the side that a kernel does not read.
template <bool RAGGED, class T, int N>
DEVICE Pack<T, N> moved_forward(const Pack<T, N>& pack, Index start, Index end) {
  constexpr int WORDS = sizeof(pack) / 4;
  if constexpr (RAGGED && WORDS > 0) {
    const auto twice = vec_of<2 * WORDS>([&](int i) { return pack.words[i % WORDS]; });
    if (start + N > end) {
      return bit_cast<Pack<T, N>>(words_from(twice, (start + N - end) * sizeof(T)));
    }
  }
  return pack;
}

// A tile's part of one of y's rows.
struct Stretch {
  At start;
  int step;  // to the next tile, which is at least a pack short of this one's end: tiles OVERLAP
  Index row_length;
};

// Writes the pack at `offset` in the stretch, moved on to the next aligned address. The first pack
// past the step is spare, and in a row's first tile it writes what comes before such an address.
// get(offset, shift) gives x's values from the sum of the two on.
template <int N, class Get>
DEVICE void write_aligned(const Reorder& a, const Stretch& stretch, int offset, Get get) {
  const bool spare = offset >= stretch.step;
  if (spare && (offset > stretch.step || stretch.start.inner > 0)) return;
  const int head = -u32(u64(a.y.address(stretch.start))) / sizeof(Y::Element) % N;
  const int from = spare ? 0 : offset, shift = spare ? 0 : head;
  const Index column = stretch.start.inner + from + shift, end = spare ? head : stretch.row_length;
  if (column >= end) return;
  const At at = cut_off<N, true>({stretch.start.outer, column}, end);
  a.y.aligned().store(at, a.result<N>(at, get(from, shift)));
}
