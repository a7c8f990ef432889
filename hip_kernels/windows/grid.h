// Grid: assigns the results of a window primitive to threads. loops/windows/variants.py builds it.
//
// Windows move over an array's positions, and are the same in each of its planes. So a thread takes
// one position, works out its window once, and applies it to UNROLL packs of planes in each round.
// If planes are side by side in memory, packs lie ACROSS them and `lanes` neighbouring threads take
// neighbouring packs. Otherwise a pack is one element, and neighbours take neighbouring positions.
#pragma once
#include "common/view.h"

struct Grid {
  Divisor lanes;
  Divisor positions;
  Index packs;  // of planes. Unless RAGGED, they make a whole number of rounds
  Index rounds;
  Index items;  // one for each thread
};

struct Spot {
  Index position;
  Index lane;
  Vec<Index, UNROLL> packs;

  // Where pack b is at some position.
  DEVICE At at(int b, Index somewhere) const {
    return ACROSS ? At{somewhere, packs[b] * VEC} : At{packs[b], somewhere};
  }

  // A copy for a rare path. It makes the compiler recompute addresses there, rather than keep the
  // usual path's in registers.
  DEVICE Spot afresh() const {
    u32 zero = 0;
    forget_derived(zero);
    return {position + Index(zero), lane, packs + Index(zero)};
  }

  // Calls visit(b, at) for each of the results. The first pack stands in for any past the last.
  template <class Visit>
  DEVICE void each(Visit visit) const {
    UNROLLED for (int b = 0; b < UNROLL; ++b) {
      if (!RAGGED || b == 0 || packs[b] != packs[0]) visit(b, at(b, position));
    }
  }
};

// Runs body(spot) for each of this thread's rounds. A thread has one item, unless the grid is
// OVERSIZED.
template <class Body>
DEVICE void for_each_spot(const Grid& grid, Body body) {
  const Index lanes = ACROSS ? grid.lanes.value : 1, span = grid.rounds * UNROLL * lanes;
  for (Index tile = blockIdx.x; tile * THREADS < grid.items; tile += gridDim.x) {
    const Index item = tile * THREADS + Index(threadIdx.x);
    const Index line = ACROSS ? grid.lanes.divide(item) : item, chunk = grid.positions.divide(line);
    const Index position = line - chunk * grid.positions.value, lane = item - line * lanes;
    const Index start = chunk * span + lane;
    const Index end = start + span < grid.packs ? start + span : grid.packs;
    NO_UNROLL for (Index first = start; first < end; first += UNROLL * lanes) {
      const auto pack = [&](int b) {
        return !RAGGED || first + b * lanes < end ? first + b * lanes : first;
      };
      body(Spot{position, lane, vec_of<UNROLL>(pack)});
      if constexpr (!REPEATS) break;
    }
    if constexpr (!OVERSIZED) break;
  }
}
