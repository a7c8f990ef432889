// Fold: gives vector access to channels whose own runs are too short or too odd for it.
//
// The fastest axes of a channel's members join the channel axis, and the kernels walk down the
// columns of the matrix that results, as they do for channels-last data. A channel has many
// columns, which meet only in the launch that finishes its sums.
#pragma once
#include "common/view.h"

struct Fold {
  Divisor run;  // neighbouring columns that are of one channel
  Divisor channels;

  DEVICE Index channel(Index column) const {
    if constexpr (!FOLDED) return column;
    const Index runs = run.divide(column);
    return runs - channels.divide(runs) * channels.value;
  }

  // Where channel at.inner has its partial result number at.outer, in partials[part][column].
  DEVICE Index operator()(At at) const {
    if constexpr (!FOLDED) return at.outer * channels.value + at.inner;
    const Index runs = run.divide(at.outer);
    return at.outer + (runs * (channels.value - 1) + at.inner) * run.value;
  }
};
