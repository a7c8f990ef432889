// For kernels with a block to each tile of rows, unless there are too many: OVERSIZED.
#pragma once
#include "reductions/held_row.h"

// In a loop, compilers work out every offset and check first. That lets NARROW packs load back to
// back where they otherwise would not, but on AMD the checks spill.
constexpr bool LOOPS = OVERSIZED || (NARROW && DELAYS_LOADS);

// Runs body(row) on each of this team's rows.
template <class Body>
DEVICE void for_each_row(const Rows& rows, Body body) {
  for (Index tile = blockIdx.x; tile * TEAMS < rows.count; tile += gridDim.x) {
    body(HeldRow(rows, tile));
    if constexpr (!LOOPS) break;
  }
}
