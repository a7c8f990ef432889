// Layer and RMS norm forward (formula in forward.h), for rows of any width.
//
// Each row is split among blocks, in three launches. Reads x twice and writes y once.
#include "layer_norm/forward.h"
#include "norm/streamed_moments.h"

struct Args : Forward {
  Moments* partials;       // [part][row]
  Statistics* statistics;  // [row]
  Split reduce;
  Split finish;
  Split apply;
};

using RowWalk = Walk<false, THREADS, VEC, BATCH>;

KERNEL partial_moments(const Args a) {
  stream_moments<RowWalk>(a.reduce, a.population, a.partials, [&](At at) { return a.x.load<VEC>(at); });
}

KERNEL finish_statistics(const Args a) {
  finish_partials(a.finish, a.partials, Merge{}, [&](Index row, const Moments& moments) {
    const Statistics statistics =
        GLOBAL_STATISTICS ? a.given_statistics(row) : moments.statistics(a.population);
    a.statistics[row] = statistics;
    a.save(row, statistics);
  });
}

KERNEL normalize(const Args a) {
  for_each_tile_backwards<RowWalk>(a.apply, [&](const RowWalk& walk) {
    const Statistics statistics = a.statistics[walk.group];
    walk.each([&](At at) { return a.x.load<VEC>(at); },
              [&](At at, const PackOf<X, VEC>& x) { a.write_result(at, x, statistics); });
  });
}
