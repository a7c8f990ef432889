// Reorder (formula in reorder.h) straight from x to y, in the order of y's memory.
//
// All the axes make one index, and a thread takes UNROLL packs of it, a block's width apart. Each
// View decides whether a pack is one access or a gather. Reads x once and writes y once.
#include "maps/reorder.h"

struct Args : Reorder {
  Index count;
};

template <int N>
DEVICE void copy_one(const Args& a, Index index) {
  const At at = within<N>(a.bounds, {0, index});
  a.write_result<N>(at, a.x.load<N>(at));
}

KERNEL copy_packs(const Args a) {
  constexpr int STEP = THREADS * VEC, TILE = UNROLL * STEP;
  const Index tiles = (a.count + TILE - 1) / TILE;
  for (Index tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    const Index first = tile * TILE + Index(threadIdx.x) * VEC;
    if ((tile + 1) * TILE <= a.count) {
      const auto at =
          vec_of<UNROLL>([&](int k) { return within<VEC>(a.bounds, {0, first + k * STEP}); });
      const auto packs = vec_of<UNROLL>([&](int k) { return a.x.load<VEC>(at[k]); });
      // All results come before any store: the epilogue may load, and no load can pass a store.
      const auto results = vec_of<UNROLL>([&](int k) { return a.result<VEC>(at[k], packs[k]); });
      UNROLLED for (int k = 0; k < UNROLL; ++k) a.y.store(at[k], results[k]);
    } else {
      // The last tile goes in whole packs as far as they reach, and then by the least that can be
      // stored.
      const Index packed = a.count / VEC * VEC, loose = packed + Index(threadIdx.x) * Y::PER_BYTE;
      for (Index i = first; i < packed; i += STEP) copy_one<VEC>(a, i);
      if (loose < a.count) copy_one<Y::PER_BYTE>(a, loose);
    }
  }
}
