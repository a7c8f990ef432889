// Fold: gives vector access to groups whose own runs are too short or too odd for it.
//
// The fastest axes of a group's members join the group index, and the kernels walk down the
// columns of the matrix that results, as they do for channels-last data. A group has many
// columns, which meet only in the launch that finishes its sums.
#pragma once
#include "common/view.h"

struct Fold {
  Divisor run;  // neighbouring columns that are of one group
  Divisor groups;

  DEVICE Index group(Index column) const {
    if constexpr (!FOLDED) return column;
    const Index runs = run.divide(column);
    return runs - groups.divide(runs) * groups.value;
  }

  // Where group at.inner has its partial result number at.outer, in partials[part][column].
  DEVICE Index operator()(At at) const {
    if constexpr (!FOLDED) return at.outer * groups.value + at.inner;
    const Index runs = run.divide(at.outer);
    return at.outer + (runs * (groups.value - 1) + at.inner) * run.value;
  }
};
