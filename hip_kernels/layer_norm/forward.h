// What the layer and RMS norm forward kernels share. For each row,
//
//   y = scale * (x - mean) / sqrt(variance + eps) + shift
//
// RMS norm is not CENTRED: its mean is 0, and its variance the mean of x^2.
#pragma once
#include "common/view.h"
#include "norm/statistics.h"

struct Forward {
  X x;  // rows by columns
  Y y;
  Scale scale;
  Shift shift;
  GivenMean given_mean;  // one for each row, under GLOBAL_STATISTICS
  GivenVariance given_variance;
  Mean mean;  // one for each row, kept for backward
  Variance variance;
  Population population;

  DEVICE Statistics given_statistics(Index row) const {
    return statistics_from(given_mean.get(row), given_variance.get(row), population.eps);
  }

  DEVICE void save(Index row, const Statistics& statistics) const {
    mean.set(row, statistics.mean);
    variance.set(row, statistics.variance);
  }

  DEVICE void write_result(At at, const PackOf<X, VEC>& input, const Statistics& statistics) const {
    Vec<Real, VEC> values = statistics.normalize(widen(input));
    if constexpr (present<Scale>) values = values * scale.read<VEC>(at);
    if constexpr (present<Shift>) values = values + shift.read<VEC>(at);
    y.write(at, values);
  }
};
