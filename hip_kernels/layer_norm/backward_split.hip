// Layer and RMS norm backward (formulas in backward.h), for rows of any width.
//
// The first pass walks along the rows for their sums. The second walks down the columns, writing dx
// and summing the parameter gradients. Reads x and dy twice and writes dx once.
#include "layer_norm/backward.h"

using RowPartials = Scratch<ShrunkRowSums>;
using Summaries = Scratch<RowSummary>;

struct Args : Backward {
  RowPartials row_partials;  // [part][row]
  Summaries summaries;       // [row]
  Split reduce;
  Split finish;
  Split apply;
};

struct RowPiece {
  PackOf<X, VEC> x;
  PackOf<Dy, VEC> dy;
  PackOf<Scale, VEC> scale;
};

KERNEL partial_row_sums(const Args a) {
  using RowWalk = Walk<false, THREADS, VEC, UNROLL>;
  for_each_tile<RowWalk>(a.reduce, [&](const RowWalk& walk) {
    const Statistics statistics = a.statistics(walk.segment);
    RowSums own{};
    const auto load = [&](At at) {
      return RowPiece{a.x.load<VEC>(at), a.dy.load<VEC>(at), a.scale.load<VEC>(at)};
    };
    walk.each(load, [&](At at, const RowPiece& in) {
      own.add(at, scaled(widen(in.dy), in.scale), statistics.normalize(widen(in.x)));
    });
    const Vec<ShrunkRowSums, 1> total{{a.in_range(own, walk, statistics)}};
    walk.reduce_into(a.row_partials, total, Add{});
  });
}

KERNEL finish_row_sums(const Args a) {
  finish_partials(a.finish, a.row_partials, Add{}, [&](Index row, const ShrunkRowSums& total) {
    a.summaries[row] = a.summarize(a.statistics(row), total);
  });
}

struct ColumnPiece {
  PackOf<X, VEC> x;
  PackOf<Dy, VEC> dy;
  PackOf<AddToDx, VEC> addend;
  RowSummary row;
};

KERNEL column_gradients(const Args a) {
  using ColumnWalk = Walk<true, COLUMN_LANES, VEC, UNROLL>;
  for_each_tile<ColumnWalk, BACKWARDS>(a.apply, [&](const ColumnWalk& walk) {
    PackOf<Scale, VEC> scale{};
    if (walk.has_work()) scale = a.scale.load<VEC>(walk.start());
    Vec<ColumnSums, VEC> columns{};
    bool large_terms = false;
    const auto load = [&](At at) {
      return ColumnPiece{a.x.load<VEC, STREAMING>(at), a.dy.load<VEC, STREAMING>(at),
                         a.add_to_dx.load<VEC, STREAMING>(at), a.summaries[at.outer]};
    };
    walk.each<BACKWARDS>(load, [&](At at, const ColumnPiece& in) {
      const Vec<Real, VEC> dy = widen(in.dy), h = in.row.statistics.normalize(widen(in.x));
      large_terms |= has_large_term(own_part(at, dy), h);
      if (large_terms) UNROLLED for (int i = 0; i < VEC; ++i) columns[i].add_any(dy[i], h[i]);
      const auto add = [&](int i, Real dy, Real h) {
        columns[i].add_small(large_terms ? 0 : dy, h);
      };
      a.write_result<STREAMING, true>(at, dy, widen(in.x), scale, in.addend, in.row, add);
    });
    if constexpr (PARAMETER_GRADIENTS) {
      walk.reduce(columns, AddStored{}, [&](Index column, const ColumnSums& total) {
        if (a.in_one_part()) a.save_stored(column, total);
        else a.partial(walk.part, column) = total;
      });
    }
  });
}

KERNEL finish_parameter_gradients(const Args a) { a.finish_columns(); }
