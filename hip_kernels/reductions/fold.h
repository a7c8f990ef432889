// Fold: gives vector access to segments whose own runs are too short or too odd for it.
//
// The fastest axes of a segment's members join the segment index, and the kernels walk down the
// columns of the matrix that results, as they do for channels-last data. A segment has many
// columns, which are combined only in the launch that finishes its sums.
#pragma once
#include "common/view.h"

struct Fold {
  Divisor run;  // neighbouring columns that belong to one segment
  Divisor segments;

  DEVICE Index segment(Index column) const {
    if constexpr (!FOLDED) return column;
    const Index runs = run.divide(column);
    return runs - segments.divide(runs) * segments.value;
  }

  // The index in partials[part][column] of partial result number at.outer of segment at.inner.
  DEVICE Index operator()(At at) const {
    if constexpr (!FOLDED) return at.outer * segments.value + at.inner;
    const Index runs = run.divide(at.outer);
    return at.outer + (runs * (segments.value - 1) + at.inner) * run.value;
  }
};
