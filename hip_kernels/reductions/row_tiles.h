// The loop over rows, for kernels with one block per tile. An OVERSIZED plan may have more tiles
// than blocks.
#pragma once
#include "reductions/held_row.h"

// Compilers compute all offsets and bounds checks ahead of a loop. On NVIDIA that lets NARROW packs
// load back to back, so they get a loop too. On AMD the checks would spill registers.
constexpr bool LOOPS = OVERSIZED || (NARROW && DELAYS_LOADS);

// Runs body(row) on each of this team's rows.
template <class Body>
DEVICE void for_each_row(const Rows& rows, Body body) {
  for (Index tile = blockIdx.x; tile * TEAMS < rows.count; tile += gridDim.x) {
    body(HeldRow(rows, tile));
    if constexpr (!LOOPS) break;
  }
}
