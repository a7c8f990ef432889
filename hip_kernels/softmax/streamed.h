// The last pass over a Walk's tile, after which its data is not needed again.
#pragma once
#include "reductions/walk.h"

using RowWalk = Walk<ACROSS, LANES, VEC, UNROLL, true>;

DEVICE void write_tile(const Softmax& a, const RowWalk& walk,
                       const Vec<Softmax::Summary, SEGMENTS>& rows) {
  walk.each<BACKWARDS>([&](At at) { return a.load<STREAMING>(at); },
                       [&](At at, const Softmax::Loaded& in) { a.write<STREAMING>(at, in, rows); });
}
