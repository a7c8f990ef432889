// One sum of a product, worked out a term at a time, to replace a NaN that may be spurious.
//
// The matrix step multiplies a place that has no value as 0, and a zero point by a line's sum. An
// infinity in the other factor turns either into NaN, where the result is finite or infinite. This
// is hundreds of times slower, but it stops at the first term that makes the sum NaN in truth.
#pragma once
#include "tiles/walk.h"

constexpr bool SHIFTS_FLOATS = (Rows::SHIFTS_SUMS && !is_integer<Columns::Element>) ||
                               (Columns::SHIFTS_SUMS && !is_integer<Rows::Element>);

template <bool NEEDED, class SumAgain>
DEVICE auto only_if(SumAgain sum_again) {
  if constexpr (NEEDED) return sum_again;
  else return Absent{};
}

struct Term {
  Real value;  // dequantized, or 0 for padding
  bool exists;
};

template <class Walk>
DEVICE Term term_of(const Walk& walk, Index batch, Index line, Index k) {
  using AFactor = typename Walk::Operand;
  const auto outer = walk.outer(AFactor::ACROSS ? k : line);
  const auto inner = walk.inner(AFactor::ACROSS ? line : k);
  const Real stored = convert<Real>(walk.factor.values.element(walk.offset(outer, inner)));
  const Quantization by = walk.factor.quantization(
      AFactor::IS_EARLY ? walk.place(line, k) : At{walk.factor.line(batch, line), k});
  const bool exists = walk.has(outer, inner);
  return {exists ? (stored - by.zero_point) * by.scale : 0, exists};
}

template <bool SKIPS_PADDING = false, class RowWalk, class ColumnWalk>
DEVICE Real sum_of_terms(const RowWalk& rows, const ColumnWalk& columns, const Task& task,
                         Index batch, Index row, Index column) {
  Real total = 0;
  Index k = task.begin;
  settle(k);  // or AMD works out each term's place in scalar registers, which it is short of
  NO_UNROLL for (; k < task.end && total == total; ++k) {
    const Term left = term_of(rows, batch, row, k);
    const Term right = term_of(columns, batch, column, k);
    if (!SKIPS_PADDING || (left.exists && right.exists)) total += left.value * right.value;
  }
  return total;
}

// In a product of two matrices.
DEVICE Real sum_of_terms(const Product& product, const Task& task, Index row, Index column) {
  return sum_of_terms(MatrixWalk<Rows>{product.rows, task.batch},
                      MatrixWalk<Columns>{product.columns, task.batch}, task, task.batch, row,
                      column);
}
