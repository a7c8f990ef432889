// If a transpose's side is RAGGED, a row's last pack may overrun its end.
#pragma once
#include "common/math.h"
#include "common/view.h"

// Where to load it from: further back, so that it is whole and the load is in no branch.
template <int N, bool RAGGED>
DEVICE At moved_back(At at, Index end) {
  return RAGGED ? At{at.outer, math::smaller(at.inner, end - N)} : at;
}

// What was loaded from there, with the element at `start` first again.
template <bool RAGGED, class T, int N>
DEVICE Pack<T, N> moved_forward(const Pack<T, N>& pack, Index start, Index end) {
  if constexpr (RAGGED) {
    constexpr int WORDS = sizeof(pack) / 4;
    const auto twice = vec_of<2 * WORDS>([&](int i) { return pack.words[i % WORDS]; });
    if (start + N > end) {
      return bit_cast<Pack<T, N>>(words_from(twice, (start + N - end) * sizeof(T)));
    }
  }
  return pack;
}
