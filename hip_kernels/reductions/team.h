// Reductions over the threads of a block, for any wave size, in a fixed order.
//
// Every thread of the block must reach them together, whether or not it has data.
#pragma once
#include "common/math.h"
#include "common/vec.h"

struct Largest {
  template <class T>
  DEVICE T operator()(T a, T b) const { return math::larger(a, b); }
};

struct Smallest {
  template <class T>
  DEVICE T operator()(T a, T b) const { return math::smaller(a, b); }
};

// The value of the lane whose number differs from this one's by `mask`.
template <class T>
DEVICE T shuffle(const T& value, int mask) {
  const auto words = bit_cast<Vec<u32, sizeof(T) / 4>>(value);
  return bit_cast<T>(vec_of<sizeof(T) / 4>([&](int i) { return shuffle_word(words[i], mask); }));
}

// Combines a value over each aligned run of LANES lanes in a wave; all of them get the total.
template <int LANES, class T, class Combine>
DEVICE T butterfly(T value, Combine combine) {
  UNROLLED for (int mask = LANES / 2; mask > 0; mask /= 2) {
    value = combine(value, shuffle(value, mask));
  }
  return value;
}

// LANES consecutive threads that work on one row: part of a wave, or several waves.
// A kernel has one Team, which it keeps from row to row. If it PREFETCHES, loads stay in flight
// during a reduction, so they must not be of anything that another thread writes after it.
template <int LANES, bool PREFETCHES = false>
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
      if constexpr (PREFETCHES) shared_memory_barrier();
      else __syncthreads();
      value = butterfly<WAVES>(slots[threadIdx.x / LANES * WAVES + threadIdx.x % WAVES], combine);
    }
    return value;
  }

  // Whether the flag is set in any team of this wave. The teams must branch alike, since they
  // shuffle together.
  DEVICE static bool any_in_wave(bool agreed_in_team) {
    return LANES < WAVE ? any_lane(agreed_in_team) : agreed_in_team;
  }

 private:
  int turn = 0;
};
