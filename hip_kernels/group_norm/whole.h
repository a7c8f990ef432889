// For the kernels that take any shape and layout. They see each array as one row: the pixels of a
// channel, then the channels of a sample, then the samples. So a group is one run of that row, even
// in a blocked layout.
#pragma once
#include "reductions/walk.h"

using GroupWalk = Walk<false, LANES, VEC, UNROLL>;

DEVICE At in_row(const Split& groups, At at) { return {0, at.outer * groups.members + at.inner}; }

// This thread's total over its group, piece by piece: one long sum would lose accuracy.
template <class Total, class Combine>
DEVICE auto in_pieces(const Split& pieces, const GroupWalk& walk, Total total_of, Combine combine) {
  decltype(total_of(walk)) total{};
  for (Index piece = 0; piece < pieces.parts; ++piece) {
    const Index tile = piece * pieces.strips.value + walk.segment / GroupWalk::STRIP;
    total = combine(total, total_of(GroupWalk(pieces, tile)));
  }
  return total;
}
