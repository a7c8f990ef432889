// The last pass over a Walk's tile, after which its data is not needed again.
#pragma once
#include "common/walk.h"

using RowWalk = Walk<ACROSS, LANES, VEC, BATCH, true>;

DEVICE void write_tile(const Softmax& a, const RowWalk& walk,
                       const Vec<Softmax::Summary, GROUPS>& rows) {
  walk.each<BACKWARDS>([&](At at) { return a.load<STREAMING>(at); },
                       [&](At at, const Softmax::Loaded& in) { a.write<STREAMING>(at, in, rows); });
}
