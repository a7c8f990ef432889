// The kernel for rows that fit in the caches. Include it after forward.h or backward.h.
//
// A block takes a whole row, or a strip of neighbouring ones, and goes over it twice.
#pragma once
#include "softmax/streamed.h"

struct Args : Softmax {
  Split whole;
};

KERNEL softmax_in_cache(const Args a) {
  auto& summaries = shared_memory<Args::Summary[RowWalk::STRIP]>();
  for_each_tile<RowWalk, FORWARDS, OVERSIZED>(a.whole, [&](const RowWalk& walk) {
    walk.reduce(a.scan(walk), Args::Combine{}, [&](Index row, const Args::Partial& total) {
      summaries[row % RowWalk::STRIP] = a.summarize(total);
    });
    write_tile(a, walk, walk.collect(summaries));
  });
}
