// Reductions over the threads of a block, for any wave size, in a fixed order.
//
// Every thread of the block must reach them together, whether or not it has data.
#pragma once
#include "common/vec.h"

// Combines a value over each aligned run of LANES lanes in a wave; all of them get the total.
template <int LANES, class T, class Combine>
DEVICE T butterfly(T value, Combine combine) {
  using Words = Vec<u32, sizeof(T) / 4>;
  UNROLL for (int mask = LANES / 2; mask > 0; mask /= 2) {
    const Words mine = bit_cast<Words>(value);
    const Words theirs = vec_of<sizeof(T) / 4>([&](int i) { return shuffle_word(mine[i], mask); });
    value = combine(value, bit_cast<T>(theirs));
  }
  return value;
}

// LANES consecutive threads that work on one row: part of a wave, or several waves.
// A kernel has one Team, which it keeps from row to row.
template <int LANES>
class Team {
 public:
  template <class T, class Combine>
  DEVICE T reduce(T value, Combine combine) {
    value = butterfly<min_of<LANES, WAVE>>(value, combine);
    if constexpr (LANES > WAVE) {
      constexpr int WAVES = LANES / WAVE;
      // Two sets of slots take turns, so that one barrier is enough: nobody can write this set
      // again before everybody has passed the next reduction's barrier.
      turn ^= 1;
      T* slots = shared_memory<T[2][THREADS / WAVE]>()[turn];
      if (threadIdx.x % WAVE == 0) slots[threadIdx.x / WAVE] = value;
      __syncthreads();
      value = butterfly<WAVES>(slots[threadIdx.x / LANES * WAVES + threadIdx.x % WAVES], combine);
    }
    return value;
  }

 private:
  int turn = 0;
};

// Has the block call visit(i) for each i below `count`, a constant.
template <class Visit>
DEVICE void share_out(int count, Visit visit) {
  UNROLL for (int first = 0; first < count; first += THREADS) {
    if (first + THREADS <= count || first + int(threadIdx.x) < count) visit(first + threadIdx.x);
  }
}

// Sees the block as rows of LANES threads with N items each, combines down each of the LANES * N
// columns, and has one thread call emit(column, total) for each.
template <int LANES, class T, int N, class Combine, class Emit>
DEVICE void reduce_columns(const Vec<T, N>& mine, Combine combine, Emit emit) {
  constexpr int COLUMNS = LANES * N;
  T* table = shared_memory<T[THREADS * N]>();
  // Each thread's items are permuted, so that neighbours write to different banks.
  const auto cell = [&](u32 index) -> T& { return table[index ^ (index / N % N)]; };

  __syncthreads();  // the table may still be in use from the last call
  UNROLL for (int i = 0; i < N; ++i) cell(threadIdx.x * N + i) = mine[i];
  __syncthreads();
  UNROLL for (int half = THREADS * N / 2; half >= COLUMNS; half /= 2) {
    share_out(half, [&](int i) { cell(i) = combine(cell(i), cell(i + half)); });
    __syncthreads();
  }
  share_out(COLUMNS, [&](int column) { emit(column, cell(column)); });
}
