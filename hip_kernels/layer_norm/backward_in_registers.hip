// Layer and RMS norm backward (formulas in backward.h), for rows that fit in registers.
//
// A few blocks on each compute unit walk down the rows, a team to a row. A thread always has the
// same columns, so it sums their parameter gradients in registers; a second launch adds up the
// blocks. Reads x and dy once and writes dx once.
#include "common/held_row.h"
#include "layer_norm/backward.h"

struct Args : Backward {
  Index rows;
  Index width;
};

struct RowData {
  Held<X> x;
  Held<Dy> dy;
  Held<AddToDx> addend;
  Real mean;
  Real variance;
};

DEVICE RowData fetch(const Args& a, Index tile) {
  const HeldRow row(tile, a.rows, a.width);
  return {row.load(a.x), row.load(a.dy), row.load(a.add_to_dx),
          row.exists() ? a.mean.get(row.index) : 0, row.exists() ? a.variance.get(row.index) : 0};
}

KERNEL row_gradients(const Args a) {
  Team<LANES> team;
  Vec<Vec<ColumnSums, VEC>, PACKS> columns{};

  // With registers to spare, the scale stays in them and the next row loads during this one.
  Held<Scale> held_scale;
  RowData next;
  if constexpr (PREFETCH) {
    held_scale = HeldRow(blockIdx.x, a.rows, a.width).load(a.scale);
    next = fetch(a, blockIdx.x);
  }
  const auto scale = [&](int k, At at) { return PREFETCH ? held_scale[k] : a.scale.load<VEC>(at); };

  for (Index tile = blockIdx.x; tile * TEAMS < a.rows; tile += gridDim.x) {
    const HeldRow row(tile, a.rows, a.width);
    RowData data = PREFETCH ? next : fetch(a, tile);
    if constexpr (PREFETCH) next = fetch(a, tile + gridDim.x);
    const Statistics statistics = statistics_from(data.mean, data.variance, a.population.eps);

    // First pass: the sums along the row.
    Sums sums{};
    if constexpr (!GLOBAL_STATISTICS) {
      row.each([&](int k, At at) {
        const Vec<Real, VEC> g = scaled(widen(data.dy[k]), scale(k, at));
        const Vec<Real, VEC> h = statistics.normalize(widen(data.x[k]));
        UNROLL for (int i = 0; i < VEC; ++i) sums.add(g[i], h[i]);
      });
      sums = team.reduce(sums, Add{});
    }
    const RowSummary summary = a.summarize(statistics, sums);

    // Second pass: dx, and the sums down the columns.
    keep_packed(data.x);
    keep_packed(data.dy);
    if constexpr (PREFETCH && present<Scale>) keep_packed(held_scale);
    row.each([&](int k, At at) {
      const auto addend = PREFETCH ? data.addend[k] : a.add_to_dx.load<VEC>(at);
      a.write_result(at, widen(data.dy[k]), widen(data.x[k]), scale(k, at), addend, summary,
                     columns[k]);
    });
  }

  if constexpr (PARAMETER_GRADIENTS) {
    UNROLL for (int k = 0; k < PACKS; ++k) {
      reduce_columns<LANES>(columns[k], Add{}, [&](int offset, const ColumnSums& total) {
        const Index column = k * LANES * VEC + offset;
        if (column < a.width) a.save_column(blockIdx.x, column, total);
      });
    }
  }
}

KERNEL finish_parameter_gradients(const Args a) { a.finish_columns(); }
