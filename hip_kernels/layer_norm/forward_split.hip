// Layer and RMS norm forward (formula in forward.h), for rows of any width.
//
// Each row is split among blocks, in three launches. Reads x twice and writes y once. Dynamic
// scaling takes two more launches, and a third read.
#include "layer_norm/forward.h"
#include "norm/streamed_moments.h"

struct Args : Forward {
  Moments* partials;       // [part][row]
  Statistics* statistics;  // [row]
  Split reduce;
  Split finish;
  Split apply;
  Real* partial_magnitudes;  // [part][row]
  Split scan;
  Split scan_finish;
};

using RowWalk = Walk<false, THREADS, VEC, BATCH>;

KERNEL partial_moments(const Args a) {
  stream_moments<RowWalk>(a.reduce, a.population, a.partials,
                          [&](At at) { return a.load_input<VEC>(at); });
}

KERNEL finish_statistics(const Args a) {
  finish_partials(a.finish, a.partials, Merge{}, [&](Index row, const Moments& moments) {
    const Statistics statistics =
        GLOBAL_STATISTICS ? a.given_statistics(row) : moments.statistics(a.population);
    a.statistics[row] = statistics;
    a.save(row, statistics);
  });
}

KERNEL partial_magnitudes(const Args a) {
  if constexpr (DYNAMIC) {
    for_each_tile<RowWalk>(a.scan, [&](const RowWalk& walk) {
      const Statistics statistics = a.statistics[walk.group];
      Vec<Real, VEC> largest{};
      const auto compare = [&](At at, const PackOf<X, VEC>& x) {
        const Vec<Real, VEC> magnitudes = a.magnitudes(at, x, statistics);
        UNROLL for (int i = 0; i < VEC; ++i) largest[i] = math::larger(largest[i], magnitudes[i]);
      };
      walk.each([&](At at) { return a.load_input<VEC>(at); }, compare);
      walk.reduce_into(a.partial_magnitudes, largest, Largest{});
    });
  }
}

KERNEL finish_scales(const Args a) {
  if constexpr (DYNAMIC) {
    finish_partials(a.scan_finish, a.partial_magnitudes, Largest{},
                    [&](Index row, Real largest) { a.row_scale.set(row, a.scale_for(largest)); });
  }
}

KERNEL normalize(const Args a) {
  for_each_tile_backwards<RowWalk>(a.apply, [&](const RowWalk& walk) {
    const Statistics statistics = a.statistics[walk.group];
    const Real scale = a.row_scale.get(walk.group);
    walk.each([&](At at) { return a.load_input<VEC>(at); },
              [&](At at, const PackOf<X, VEC>& x) { a.write_result(at, x, statistics, scale); });
  });
}
