// The kernels for a few rows that in_cache.h could take. Include it after forward.h or backward.h.
//
// Each of the WAVES that a row's block would have there is a block here, with the same elements.
// A second launch combines their totals as that block would, so a row has the same bits either way.
#pragma once
#include "softmax/streamed.h"

using Partials = Scratch<Softmax::Partial>;

struct Args : Softmax {
  Partials partials;  // [wave][row]
  Split reduce;
  Split apply;
};

static_assert(THREADS == WAVE && LANES == WAVE, "a block is one wave");

KERNEL scan_in_waves(const Args a) {
  using ScanWalk = Walk<false, WAVE, VEC, UNROLL, true, WAVES * WAVE>;
  for_each_tile<ScanWalk>(a.reduce, [&](const ScanWalk& walk) {
    walk.reduce_into(a.partials, a.scan(walk), Args::Combine{});
  });
}

KERNEL write_in_waves(const Args a) {
  for_each_tile<RowWalk>(a.apply, [&](const RowWalk& walk) {
    const Args::Partial own = a.partials[threadIdx.x % WAVES * a.apply.segments + walk.segment];
    write_tile(a, walk, {{a.summarize(butterfly<WAVES>(own, Args::Combine{}))}});
  });
}
