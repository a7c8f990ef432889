// Fold: gives vector access to segments whose own runs are too short or too odd for it.
//
// The fastest axes of a segment's members join the segment index, and the kernels walk down the
// columns of the matrix that results, as they do for channels-last data. A segment has many
// columns, which meet only in the launch that finishes its sums.
#pragma once
#include "common/view.h"

struct Fold {
  Divisor run;  // neighbouring columns that are of one segment
  Divisor segments;

  DEVICE Index segment(Index column) const {
    if constexpr (!FOLDED) return column;
    const Index runs = run.divide(column);
    return runs - segments.divide(runs) * segments.value;
  }

  // Where segment at.inner has its partial result number at.outer, in partials[part][column].
  DEVICE Index operator()(At at) const {
    if constexpr (!FOLDED) return at.outer * segments.value + at.inner;
    const Index runs = run.divide(at.outer);
    return at.outer + (runs * (segments.value - 1) + at.inner) * run.value;
  }
};
