// Grid: deals out the results of a window primitive. primitives/windows.py builds it.
//
// Windows move over an array's positions, and are the same in each of its planes. So a thread takes
// one position, works out its window once, and applies it to BATCH packs of planes. Neighbouring
// threads take `lanes` neighbouring packs, if those are side by side in memory, and then positions.
#pragma once
#include "common/view.h"

struct Grid {
  Divisor lanes;
  Divisor positions;
  Index packs;  // of planes
  Index items;  // one for each thread
};

// One thread's share. Packs past the last are read as the first, so that no load needs a branch.
struct Spot {
  Index position;
  Vec<Index, BATCH> packs;
  Vec<bool, BATCH> exists;

  DEVICE Spot(const Grid& grid, Index item) {
    const Index line = grid.lanes.divide(item), chunk = grid.positions.divide(line);
    position = line - chunk * grid.positions.value;
    const Index first = item + (chunk * BATCH - line) * grid.lanes.value;
    UNROLL for (int b = 0; b < BATCH; ++b) {
      const Index pack = first + b * grid.lanes.value;
      exists[b] = pack < grid.packs;
      packs[b] = exists[b] ? pack : 0;
    }
  }

  // Where pack b is at some position, in a matrix of positions by planes.
  DEVICE At at(int b, Index somewhere) const { return {somewhere, packs[b] * VEC}; }

  // Calls visit(b, at) for each of the results.
  template <class Visit>
  DEVICE void each(Visit visit) const {
    UNROLL for (int b = 0; b < BATCH; ++b) {
      if (exists[b]) visit(b, at(b, position));
    }
  }
};

// Runs body(spot) on each of this thread's. There is only one, unless the grid is OVERSIZED.
template <class Body>
DEVICE void for_each_spot(const Grid& grid, Body body) {
  for (Index tile = blockIdx.x; tile * THREADS < grid.items; tile += gridDim.x) {
    const Index item = tile * THREADS + Index(threadIdx.x);
    if (item < grid.items) body(Spot(grid, item));
    if constexpr (!OVERSIZED) break;
  }
}
