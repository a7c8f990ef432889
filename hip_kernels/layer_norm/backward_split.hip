// Layer and RMS norm backward (formulas in backward.h), for rows of any width.
//
// The first pass walks along the rows for their sums. The second walks down the columns, writing dx
// and summing the parameter gradients. Reads x and dy twice and writes dx once.
#include "layer_norm/backward.h"

struct Args : Backward {
  Sums* row_partials;     // [part][row]
  RowSummary* summaries;  // [row]
  Split reduce;
  Split finish;
  Split apply;
};

struct Inputs {
  PackOf<X, VEC> x;
  PackOf<Dy, VEC> dy;
  PackOf<AddToDx, VEC> addend;
};

DEVICE Inputs load_inputs(const Args& a, At at) {
  return {a.x.load<VEC>(at), a.dy.load<VEC>(at), a.add_to_dx.load<VEC>(at)};
}

KERNEL partial_row_sums(const Args a) {
  using RowWalk = Walk<false, THREADS, VEC, BATCH>;
  for_each_tile<RowWalk>(a.reduce, [&](const RowWalk& walk) {
    const Statistics statistics = a.statistics(walk.group);
    Vec<Sums, VEC> sums{};
    const auto add = [&](At at, const Inputs& in) {
      const Vec<Real, VEC> g = scaled(widen(in.dy), a.scale.load<VEC>(at));
      const Vec<Real, VEC> h = statistics.normalize(widen(in.x));
      UNROLL for (int i = 0; i < VEC; ++i) sums[i].add(g[i], h[i]);
    };
    walk.each([&](At at) { return load_inputs(a, at); }, add);
    walk.reduce_into(a.row_partials, sums, Add{});
  });
}

KERNEL finish_row_sums(const Args a) {
  finish_partials(a.finish, a.row_partials, Add{}, [&](Index row, const Sums& total) {
    a.summaries[row] = a.summarize(a.statistics(row), total);
  });
}

KERNEL column_gradients(const Args a) {
  using ColumnWalk = Walk<true, COLUMN_LANES, VEC, BATCH>;
  for_each_tile_backwards<ColumnWalk>(a.apply, [&](const ColumnWalk& walk) {
    PackOf<Scale, VEC> scale{};
    if (walk.has_work()) scale = a.scale.load<VEC>(walk.start());
    Vec<ColumnSums, VEC> columns{};
    const auto write = [&](At at, const Inputs& in) {
      const RowSummary row = a.summaries[at.outer];
      a.write_result(at, widen(in.dy), widen(in.x), scale, in.addend, row, columns);
    };
    walk.each([&](At at) { return load_inputs(a, at); }, write);
    if constexpr (PARAMETER_GRADIENTS) {
      walk.reduce(columns, Add{}, [&](Index column, const ColumnSums& total) {
        a.save_column(walk.part, column, total);
      });
    }
  });
}

KERNEL finish_parameter_gradients(const Args a) { a.finish_columns(); }
