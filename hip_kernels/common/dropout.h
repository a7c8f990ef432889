// Dropout, as a step of a formula. For the element at row-major index i of the result,
//
//   r = philox4x32(counter = {offset, i - i % 4}, key = seed)[i % 4]
//   v = r > threshold ? v * scale : 0
//
// An offset of 0 has oneDNN's older counter and key: see `random_words`.
//
// It reads no memory but a seed that is in an array. core/dropout.py builds these structs.
#pragma once
#include "common/math.h"
#include "common/view.h"

// Philox4x32-10, of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
DEVICE Vec<u32, 4> philox(u64 counter_low, u64 counter_high, u64 key) {
  Vec<u32, 4> c{{u32(counter_low), u32(counter_low >> 32), u32(counter_high),
                 u32(counter_high >> 32)}};
  u32 key_low = u32(key), key_high = u32(key >> 32);
  // Unrolled whole, the rounds' twenty keys are held throughout, and AMD's scalar registers spill.
  NO_UNROLL for (int turn = 0; turn < 2; ++turn) {
    UNROLLED for (int round = 0; round < 5; ++round) {
      const u64 a = u64(c[0]) * 0xd2511f53u, b = u64(c[2]) * 0xcd9e8d57u;
      c = {{u32(b >> 32) ^ c[1] ^ key_low, u32(b), u32(a >> 32) ^ c[3] ^ key_high, u32(a)}};
      key_low += 0x9e3779b9u;
      key_high += 0xbb67ae85u;
    }
  }
  return c;
}

// For the four elements from index i. With no offset, the counter is {i, i + 1, i + 2, i + 3} and
// the key {seed, seed}, in 32 bits. The upper halves, which oneDNN drops, change the last word of
// each.
DEVICE Vec<u32, 4> random_words(u64 i, u64 seed, u64 offset) {
  const u64 twice = u64(u32(i)) * 0x100000001, upper = i >> 32 << 32;
  return philox(offset ? offset : twice + 0x100000000, offset ? i : (twice + 0x300000002) ^ upper,
                offset ? seed : seed ^ seed << 32);
}

// The maps give an element's row-major index. A pack consists of runs of RUN consecutive indices,
// each from a multiple of RUN, so one call of Philox serves a run.
template <int RUN, class Outer, class Inner, class SeedArray>
struct DropoutOp {
  Outer outer;
  Inner inner;
  SeedArray seed_array;  // if present, it stands for `seed`
  u64 seed;
  u64 offset;
  u64 threshold;
  f64 scale;

  DEVICE u64 key() const {
    if constexpr (present<SeedArray>) return u64(*seed_array.address(Index(0)));
    else return seed;
  }

  // A bit for each element of the pack.
  template <int N>
  DEVICE u32 kept(At at) const {
    using Bits = Unsigned<sizeof(Index)>;
    constexpr int STEP = min_of<RUN, N>;
    const u64 its_key = key();
    const Bits start = outer(at.outer);
    u32 bits = 0;
    NO_UNROLL for (int i = 0; i < N; i += STEP) {
      const Bits index = start + Bits(inner(at.inner + i));
      const Vec<u32, 4> random = random_words(index - index % 4, its_key, offset);
      u32 four = 0;
      UNROLLED for (int k = 0; k < 4; ++k) four |= u32(random[k] > u32(threshold)) << k;
      if constexpr (STEP < 4) four = four >> index % 4 & ((1 << STEP) - 1);
      bits |= four << i;
    }
    return bits;
  }

  template <int N>
  DEVICE Vec<Real, N> operator()(At at, const Vec<Real, N>& carried) const {
    static_assert(N <= 32, "a pack's bits must fit in a word");
    const u32 bits = kept<N>(at);
    const Vec<Real, N> scaled = carried * Real(scale);
    return vec_of<N>([&](int i) { return math::pick(bits >> i & 1, scaled[i], Real(0)); });
  }
};
