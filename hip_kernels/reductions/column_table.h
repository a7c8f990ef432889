// ColumnTable: reduces down columns, for a block seen as rows of LANES threads with N items each.
//
// It lives in shared memory. Every thread of the block must call reduce() together.
#pragma once
#include "reductions/team.h"

template <int LANES, class T, int N>
struct ColumnTable {
  static constexpr int COLUMNS = LANES * N;
  static constexpr int ROWS = THREADS / max_of<LANES, WAVE>;  // once each wave has reduced its own
  static constexpr int READERS = max_of<1, min_of<ROWS / 4, THREADS / COLUMNS>>;  // of a column

  T cells[ROWS][COLUMNS + (READERS > 1)];

  // Has one thread call emit(column, total) for each column.
  template <class Combine, class Emit>
  DEVICE void reduce(const Vec<T, N>& mine, Combine combine, Emit emit) {
    __syncthreads();  // this memory may still be in use
    deposit<WAVE / 2>(mine, threadIdx.x % LANES * N, true, combine);
    __syncthreads();

    const int reader = threadIdx.x % READERS;
    UNROLLED for (int first = 0; first < COLUMNS; first += THREADS / READERS) {
      const int column = first + threadIdx.x / READERS;
      if (first + int(threadIdx.x) / WAVE * WAVE / READERS >= COLUMNS) break;  // by whole waves
      const auto share = vec_of<ROWS / READERS>(
          [&](int i) { return cell(i * READERS + reader, column % COLUMNS); });
      const T total = butterfly<READERS>(fold(share, combine), combine);
      if (reader == 0 && column < COLUMNS) emit(column, total);
    }
  }

  // Each thread's items are permuted, so that neighbours write to different banks.
  DEVICE T& cell(u32 row, u32 column) { return cells[row][column ^ (column / N % N)]; }

  // Combines the rows within a wave. Two lanes each take on half of the items that they share, so
  // every step has half the work of the one before.
  template <int MASK, int COUNT, class Combine>
  DEVICE void deposit(const Vec<T, COUNT>& items, int column, bool owner, Combine combine) {
    const bool upper = threadIdx.x & MASK;
    if constexpr (MASK < LANES) {
      UNROLLED for (int i = 0; i < COUNT; ++i) {
        if (owner) cell(threadIdx.x / (THREADS / ROWS), column + i) = items[i];
      }
    } else if constexpr (COUNT == 1) {
      const Vec<T, 1> total{{combine(items[0], shuffle(items[0], MASK))}};
      deposit<MASK / 2>(total, column, owner && !upper, combine);
    } else {
      const auto kept = vec_of<COUNT / 2>([&](int i) {
        const T low = items[i], high = items[i + COUNT / 2];
        return combine(select(upper, high, low), shuffle(select(upper, low, high), MASK));
      });
      deposit<MASK / 2>(kept, column + upper * (COUNT / 2), owner, combine);
    }
  }

  // Word by word: a choice between whole structs would put them in memory.
  DEVICE static T select(bool first, const T& a, const T& b) {
    using Words = Vec<u32, sizeof(T) / 4>;
    const Words x = bit_cast<Words>(a), y = bit_cast<Words>(b);
    return bit_cast<T>(vec_of<sizeof(T) / 4>([&](int i) { return first ? +x[i] : +y[i]; }));
  }
};
