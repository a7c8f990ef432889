// ColumnTable: reduces down columns, for a block seen as rows of LANES threads with N items each.
//
// It lives in shared memory. Every thread of the block must call reduce() together.
#pragma once
#include "reductions/team.h"

template <int LANES, class T, int N>
struct ColumnTable {
  static constexpr int COLUMNS = LANES * N;
  static constexpr int ROWS = THREADS / max_of<LANES, WAVE>;  // after each wave's own reduction
  static constexpr int READERS = max_of<1, min_of<ROWS / 4, THREADS / COLUMNS>>;  // per column

  T cells[ROWS][COLUMNS + (READERS > 1)];

  // One thread calls emit(column, total) for each column.
  template <class Combine, class Emit>
  DEVICE void reduce(const Vec<T, N>& mine, Combine combine, Emit emit) {
    __syncthreads();  // this memory may still be in use
    deposit<WAVE / 2>(mine, threadIdx.x % LANES * N, true, combine);
    __syncthreads();

    const int reader = threadIdx.x % READERS;
    UNROLLED for (int first = 0; first < COLUMNS; first += THREADS / READERS) {
      const int column = first + threadIdx.x / READERS;
      if (first + int(threadIdx.x) / WAVE * WAVE / READERS >= COLUMNS) break;  // by whole waves
      const auto part = vec_of<ROWS / READERS>(
          [&](int i) { return cell(i * READERS + reader, column % COLUMNS); });
      const T total = butterfly<READERS>(combine_all(part, combine), combine);
      if (reader == 0 && column < COLUMNS) emit(column, total);
    }
  }

  // Each thread's items are permuted, so that neighbours write to different banks.
  DEVICE T& cell(u32 row, u32 column) { return cells[row][column ^ (column / N % N)]; }

  // Combines the rows within a wave and writes them to the table. At each step, two lanes take half
  // of the items each, so every step has half the work of the one before.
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

  // Selects word by word: a choice between whole structs would move them out of registers.
  DEVICE static T select(bool first, const T& a, const T& b) {
    using Words = Vec<u32, sizeof(T) / 4>;
    const Words x = bit_cast<Words>(a), y = bit_cast<Words>(b);
    return bit_cast<T>(vec_of<sizeof(T) / 4>([&](int i) { return first ? +x[i] : +y[i]; }));
  }
};
