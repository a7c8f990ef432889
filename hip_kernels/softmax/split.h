// The kernels for rows of any length. Include this after forward.h or backward.h.
//
// Blocks scan parts of each row, a second launch totals the parts, and a third writes.
#pragma once
#include "reductions/finish.h"
#include "softmax/streamed.h"

using Partial = Softmax::Partial;
using Summary = Softmax::Summary;
using Partials = Scratch<Partial>;
using Summaries = Scratch<Summary>;

struct Args : Softmax {
  Partials partials;    // [part][row]
  Summaries summaries;  // [row]
  Split reduce;
  Split finish;
  Split apply;
};

KERNEL scan_parts(const Args a) {
  using ScanWalk = Walk<ACROSS, LANES, VEC, REDUCE_UNROLL, true>;
  for_each_tile<ScanWalk>(a.reduce, [&](const ScanWalk& walk) {
    walk.reduce_into(a.partials, a.scan(walk), Args::Combine{});
  });
}

KERNEL finish_rows(const Args a) {
  finish_partials(a.finish, a.partials, Args::Combine{},
                  [&](Index row, const Partial& total) { a.summaries[row] = a.summarize(total); });
}

KERNEL write_parts(const Args a) {
  for_each_tile<RowWalk, BACKWARDS>(a.apply, [&](const RowWalk& walk) {
    if (!walk.has_work()) return;
    write_tile(a, walk, vec_of<SEGMENTS>([&](int i) { return a.summaries[walk.segment + i]; }));
  });
}
