// What the layer and RMS norm forward kernels share. For each row,
//
//   y = convert(epilogue(scale * (x - mean) / sqrt(variance + eps) + shift))
//
// With a residual, x stands for the sum of the two, rounded to its type. With DYNAMIC scaling, the
// result is divided by a scale that takes the row's largest magnitude to the top of y's range.
// RMS norm is not CENTRED: its mean is 0, and its variance the mean of x^2.
#pragma once
#include "common/epilogue.h"
#include "norm/statistics.h"

struct Largest {
  DEVICE Real operator()(Real a, Real b) const { return math::larger(a, b); }
};

struct Forward {
  X x;  // rows by columns
  Residual residual;
  SavedX saved_x;
  Y y;
  Scale scale;
  Shift shift;
  GivenMean given_mean;  // one for each row, under GLOBAL_STATISTICS
  GivenVariance given_variance;
  Mean mean;  // one for each row, kept for backward
  Variance variance;
  RowScale row_scale;  // under DYNAMIC
  Real largest_result;
  Epilogue epilogue;
  Population population;

  template <int N>
  DEVICE static PackOf<X, N> input(const PackOf<X, N>& x, const PackOf<Residual, N>& residual) {
    if constexpr (present<Residual>) return narrow<X::Element>(widen(x) + widen(residual));
    else return x;
  }

  template <int N>
  DEVICE PackOf<X, N> load_input(At at) const {
    return input<N>(x.load<N>(at), residual.load<N>(at));
  }

  DEVICE Statistics given_statistics(Index row) const {
    return statistics_from(given_mean.get(row), given_variance.get(row), population.eps);
  }

  DEVICE void save(Index row, const Statistics& statistics) const {
    mean.set(row, statistics.mean);
    variance.set(row, statistics.variance);
  }

  DEVICE Vec<Real, VEC> affine(At at, const PackOf<X, VEC>& input,
                               const Statistics& statistics) const {
    Vec<Real, VEC> values = statistics.normalize(widen(input));
    if constexpr (present<Scale>) values = values * scale.read<VEC>(at);
    if constexpr (present<Shift>) values = values + shift.read<VEC>(at);
    return values;
  }

  DEVICE Vec<Real, VEC> magnitudes(At at, const PackOf<X, VEC>& input,
                                   const Statistics& statistics) const {
    const Vec<Real, VEC> values = epilogue.before_dst_scale(at, affine(at, input, statistics));
    return vec_of<VEC>([&](int i) { return math::fabs(values[i]); });
  }

  // Rounded to f32, as it is saved.
  DEVICE Real scale_for(Real largest) const {
    const f32 quotient = convert<f32>(exact_quotient(largest, largest_result));
    return quotient == 0 ? 1 : convert<Real>(quotient);
  }

  DEVICE void write_result(At at, const PackOf<X, VEC>& input, const Statistics& statistics,
                           Real dynamic_scale) const {
    Vec<Real, VEC> values = epilogue(at, affine(at, input, statistics));
    if constexpr (DYNAMIC) values = with_operand<exact_quotient>(values, Number{dynamic_scale}, at);
    saved_x.store(at, input);
    y.write(at, values);
  }
};
