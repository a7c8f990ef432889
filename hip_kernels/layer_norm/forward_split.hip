// Layer and RMS norm forward (formula in forward.h), for rows of any width.
//
// The first pass splits each row among blocks. The last walks down the columns, so that a thread
// keeps its parameters. Reads x twice and writes y once, in three launches. Dynamic scaling takes
// two more, and a third read.
#include "layer_norm/forward.h"
#include "reductions/finish.h"
#include "reductions/norm/streamed_moments.h"

using Partials = Scratch<Moments>;
using StatisticsList = Scratch<Statistics>;
using PartialMagnitudes = Scratch<Real>;

struct Args : Forward {
  Partials partials;          // [part][row]
  StatisticsList statistics;  // [row]
  Split reduce;
  Split finish;
  Split apply;
  PartialMagnitudes partial_magnitudes;  // [part][row]
  Split scan;
  Split scan_finish;
};

using RowWalk = Walk<false, THREADS, VEC, UNROLL>;

KERNEL partial_moments(const Args a) {
  for_each_tile<RowWalk>(a.reduce, [&](const RowWalk& walk) {
    const auto load = [&](At at) { return a.load_input<VEC>(at); };
    walk.reduce_into(a.partials, streamed_moments(walk, load), Merge{});
  });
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
      const Statistics statistics = a.statistics[walk.segment];
      Vec<Real, 1> largest{};
      const auto compare = [&](At at, const PackOf<Input, VEC>& x) {
        const Real own = a.largest_in(at, x, a.load_parameters(at), statistics);
        largest[0] = math::larger(largest[0], own);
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

struct Piece {
  PackOf<Input, VEC> input;
  RowSummary row;
};

KERNEL normalize(const Args a) {
  using ColumnWalk = Walk<true, COLUMN_LANES, VEC, UNROLL>;
  for_each_tile<ColumnWalk, BACKWARDS>(a.apply, [&](const ColumnWalk& walk) {
    if (!walk.has_work()) return;
    const Parameters parameters = a.load_parameters(walk.start());
    const auto load = [&](At at) {
      const Real inverse_scale = DYNAMIC ? 1 / a.row_scale.get(at.outer) : 1;
      return Piece{a.load_input<VEC, STREAMING>(at), {a.statistics[at.outer], inverse_scale}};
    };
    walk.each<BACKWARDS>(load, [&](At at, const Piece& piece) {
      a.write_result<STREAMING>(at, piece.input, parameters, piece.row);
    });
  });
}
