// Accumulator: a wave's sums for some tiles of 16 x 16, and their dequantization.
//
// With scales s, zero points z and n values of k,
//
//   sum of (r - zr) sr (c - zc) sc = (sum of r c - zc sum of r - zr (sum of c - n zc)) sr sc
//
// The sums of r and of c are products with ones, so each lane has those of its own results. If the
// columns' scales or zero points are GROUPED, each group's sums are dequantized and then totalled.
#pragma once
#include "tiles/factor.h"
#include "tiles/step.h"
#include "tiles/terms.h"

// Sixteen rows of results in shared memory. The padding spreads a step's rows over the banks.
template <int COLUMNS>
struct alignas(16) Slice {
  Real values[16][COLUMNS + 4];
};

template <int ROW_TILES, int COLUMN_TILES>
struct Accumulator {
  using RowFragments = Vec<RowFragment, ROW_TILES>;
  using ColumnFragments = Vec<ColumnFragment, COLUMN_TILES>;
  using OfColumns = Vec<Vec<Quantization, Step::COLUMNS>, COLUMN_TILES>;
  using OfRows = Vec<Quantization, Step::ROWS>;

  const Product& product;
  Index batch, first_row, first_column;
  StepSums products[ROW_TILES][COLUMN_TILES] = {};
  StepSums row_sums[ROW_TILES] = {};
  StepSums column_sums[COLUMN_TILES] = {};
  Vec<Real, LANE_SUMS> totals[ROW_TILES][COLUMN_TILES] = {};

  DEVICE void add(const RowFragments& rows, const ColumnFragments& columns) {
    // To and fro, so that each step shares an operand with the last, which takes less power.
    UNROLLED for (int j = 0; j < COLUMN_TILES; ++j) {
      UNROLLED for (int n = 0; n < ROW_TILES; ++n) {
        const int i = j % 2 ? ROW_TILES - 1 - n : n;
        add_products(products[i][j], rows[i], columns[j]);
      }
      if constexpr (Rows::SHIFTS_SUMS) {
        add_products(column_sums[j], ones<RowFragment>(), columns[j]);
      }
    }
    if constexpr (Columns::SHIFTS_SUMS) {
      UNROLLED for (int i = 0; i < ROW_TILES; ++i) {
        add_products(row_sums[i], rows[i], ones<ColumnFragment>());
      }
    }
  }

  // Keeps later steps' reads from rising and taking registers. MFMA's sums may be in registers of
  // their own, from which this would copy them.
  DEVICE void settle_products() {
    if constexpr (!same_type<Step, Mfma>) {
      UNROLLED for (int i = 0; i < ROW_TILES; ++i) {
        UNROLLED for (int j = 0; j < COLUMN_TILES; ++j) settle(products[i][j]);
      }
      issue_loads();
    }
  }

  // Those of the lane's columns, at this k.
  DEVICE OfColumns of_columns(Index k) const {
    return vec_of<COLUMN_TILES>([&](int j) {
      return vec_of<Step::COLUMNS>([&](int c) {
        const Index column = first_column + 16 * j + Step::column(threadIdx.x % WAVE, c);
        return product.columns.quantization({product.columns.line(batch, column), k});
      });
    });
  }

  // Ends a group of `count` values of k.
  DEVICE void close_group(const OfColumns& columns, Index count) {
    UNROLLED for (int i = 0; i < ROW_TILES; ++i) {
      const OfRows rows = of_rows(i);
      UNROLLED for (int j = 0; j < COLUMN_TILES; ++j) {
        totals[i][j] = totals[i][j] + dequantized(i, j, rows, columns, count);
        products[i][j] = StepSums{};
      }
      row_sums[i] = StepSums{};
    }
    UNROLLED for (int j = 0; j < COLUMN_TILES; ++j) column_sums[j] = StepSums{};
  }

  // Moves the first 16 rows of results into the slice. The next take their place, so that a loop
  // over the slices need not be unrolled. Unless GROUPED, the sums are of `count` values of k.
  // If it is given, sum_again(row, column) replaces each that is NaN.
  template <class SumAgain = Absent>
  DEVICE void take_rows(Slice<16 * COLUMN_TILES>& slice, const OfColumns& columns, Index count,
                        SumAgain sum_again = {}) {
    const u32 lane = threadIdx.x % WAVE;
    const OfRows rows = of_rows(0);
    Real all = 0;
    UNROLLED for (int j = 0; j < COLUMN_TILES; ++j) {
      const auto results = GROUPED ? totals[0][j] : dequantized(0, j, rows, columns, count);
      UNROLLED for (int e = 0; e < LANE_SUMS; ++e) {
        const int r = e % Step::ROWS, c = e / Step::ROWS;
        const Real result = Rows::SCALES_SUMS ? results[e] * rows[r].scale : results[e];
        slice.values[Step::row(lane, r)][16 * j + Step::column(lane, c)] = result;
        if constexpr (present<SumAgain>) all += result;
      }
    }
    if constexpr (present<SumAgain>) {
      if (all != all) replace_nans(slice, sum_again);
    }
    first_row += 16;
    UNROLLED for (int i = 1; i < ROW_TILES; ++i) {
      row_sums[i - 1] = row_sums[i];
      UNROLLED for (int j = 0; j < COLUMN_TILES; ++j) {
        products[i - 1][j] = products[i][j];
        totals[i - 1][j] = totals[i][j];
      }
    }
  }

  // Those among the lane's own results.
  template <class SumAgain>
  DEVICE void replace_nans(Slice<16 * COLUMN_TILES>& slice, SumAgain sum_again) const {
    const u32 lane = threadIdx.x % WAVE;
    NO_UNROLL for (int i = 0; i < COLUMN_TILES * LANE_SUMS; ++i) {
      const u32 r = Step::row(lane, i % Step::ROWS);
      const u32 c = i / LANE_SUMS * 16 + Step::column(lane, i % LANE_SUMS / Step::ROWS);
      const Index row = first_row + Index(r), column = first_column + Index(c);
      Real& result = slice.values[r][c];
      if (result != result && row < product.rows.lines && column < product.columns.lines) {
        result = sum_again(row, column);
      }
    }
  }

  DEVICE OfRows of_rows(int i) const {
    return vec_of<Step::ROWS>([&](int r) {
      const Index row = first_row + 16 * i + Step::row(threadIdx.x % WAVE, r);
      return product.rows.quantization({product.rows.line(batch, row), 0});
    });
  }

  // All but for the rows' scale.
  DEVICE Vec<Real, LANE_SUMS> dequantized(int i, int j, const OfRows& rows,
                                          const OfColumns& columns, Index count) const {
    // Integer sums come only with whole zero points, and stay exact.
    using Exact = Conditional<same_type<Sum, s32> && (Rows::SHIFTS_SUMS || Columns::SHIFTS_SUMS),
                              s64, Sum>;
    return vec_of<LANE_SUMS>([&](int e) {
      const Quantization row = rows[e % Step::ROWS], column = columns[j][e / Step::ROWS];
      const Exact shift = Columns::SHIFTS_SUMS ? Exact(column.zero_point) : 0;
      Exact sum = products[i][j][e];
      if constexpr (Columns::SHIFTS_SUMS) sum -= shift * row_sums[i][e];
      if constexpr (Rows::SHIFTS_SUMS) {
        sum -= Exact(row.zero_point) * (column_sums[j][e] - shift * Exact(count));
      }
      return Columns::SCALES_SUMS ? Real(sum) * column.scale : Real(sum);
    });
  }

  template <class Fragment>
  DEVICE static Fragment ones() {
    const auto one = [](int) { return convert<Input>(1.0f); };
    return bit_cast<Fragment>(vec_of<sizeof(Fragment) / sizeof(Input)>(one));
  }
};
