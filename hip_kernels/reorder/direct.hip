// Reorder (formula in reorder.h) straight from x to y, in the order of y's memory.
//
// All the axes make one index, and a thread takes BATCH packs of it, a block's width apart. Whether
// a pack is one access or a gather is up to each View. Reads x once and writes y once.
#include "reorder/reorder.h"

struct Args : Reorder {
  Index count;
};

KERNEL copy_packs(const Args a) {
  constexpr int STEP = THREADS * VEC, TILE = BATCH * STEP;
  const Index tiles = (a.count + TILE - 1) / TILE;
  for (Index tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    const Index first = tile * TILE + Index(threadIdx.x) * VEC;
    if ((tile + 1) * TILE <= a.count) {
      const auto batch = vec_of<BATCH>([&](int k) { return a.x.load<VEC>({0, first + k * STEP}); });
      UNROLL for (int k = 0; k < BATCH; ++k) a.write_result<VEC>({0, first + k * STEP}, batch[k]);
    } else {
      // The last tile goes in whole packs as far as they reach, and then by single elements.
      const Index packed = a.count / VEC * VEC, loose = packed + Index(threadIdx.x);
      for (Index i = first; i < packed; i += STEP) a.write_result<VEC>({0, i}, a.x.load<VEC>({0, i}));
      if (loose < a.count) a.write_result<1>({0, loose}, a.x.load<1>({0, loose}));
    }
  }
}
