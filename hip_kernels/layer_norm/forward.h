// What the layer and RMS norm forward kernels share. For each row,
//
//   y = convert(epilogue(scale * (x - mean) / sqrt(variance + eps) + shift))
//
// With a residual, x stands for the sum of the two, in Input's type. With DYNAMIC scaling, the
// result is divided by a scale that takes the row's largest magnitude to the top of y's range.
// RMS norm is not CENTRED: its mean is 0, and its variance the mean of x^2.
#pragma once
#include "common/epilogue.h"
#include "reductions/norm/statistics.h"
#include "reductions/ragged.h"

// The operand that gives the normalized values their type. An Absent operand's type is Real.
using Input = Conditional<present<Residual> && is_integer<X::Element>, SavedX, X>;

struct Parameters {
  PackOf<Scale, VEC> scale;
  PackOf<Shift, VEC> shift;
};

// All that the last pass needs to know of a row.
struct RowSummary {
  Statistics statistics;
  Real inverse_scale;  // under DYNAMIC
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
  MeanOffset mean_offset;  // group norm keeps the rest of the Statistics too
  InvStd inv_std;
  RowScale row_scale;  // under DYNAMIC
  Real largest_result;
  Epilogue epilogue;
  Population population;

  template <int N>
  DEVICE static auto input(const PackOf<X, N>& x, const PackOf<Residual, N>& residual) {
    if constexpr (present<Residual>) return narrow<Input::Element>(widen(x) + widen(residual));
    else return x;
  }

  template <int N, Caching CACHING = CACHED>
  DEVICE PackOf<Input, N> load_input(At at) const {
    return input<N>(x.load<N, CACHING>(at), residual.load<N, CACHING>(at));
  }

  DEVICE Parameters load_parameters(At at) const {
    return {scale.load<VEC>(at), shift.load<VEC>(at)};
  }

  DEVICE Statistics given_statistics(Index row) const {
    return statistics_from(given_mean.get(row), given_variance.get(row), population.eps);
  }

  DEVICE void save(Index row, const Statistics& statistics) const {
    mean.set(row, statistics.mean);
    variance.set(row, statistics.variance);
    mean_offset.set(row, statistics.offset);
    inv_std.set(row, statistics.inverse_deviation);
  }

  DEVICE static Vec<Real, VEC> affine(const PackOf<Input, VEC>& input, const Parameters& parameters,
                                      const Statistics& statistics) {
    const Vec<Real, VEC> h = statistics.normalize(widen(input));
    const Vec<Real, VEC> scale = widen(parameters.scale), shift = widen(parameters.shift);
    if constexpr (!present<Shift>) return present<Scale> ? h * scale : h;
    else if constexpr (!present<Scale>) return h + shift;
    else return vec_of<VEC>([&](int i) { return math::fma(h[i], scale[i], shift[i]); });
  }

  DEVICE Real largest_in(At at, const PackOf<Input, VEC>& input, const Parameters& parameters,
                         const Statistics& statistics) const {
    const auto values = epilogue.before_dst_scale(at, affine(input, parameters, statistics));
    return combine_all(vec_of<VEC>([&](int i) { return math::fabs(values[i]); }), Largest{});
  }

  // A row's dynamic scale, rounded to f32 as it is saved. It is never denormal, so that its
  // reciprocal is finite.
  DEVICE Real scale_for(Real largest) const {
    const Real quotient = math::larger(largest / largest_result, Real(0x1p-126f));
    return largest == 0 ? 1 : convert<Real>(convert<f32>(quotient));
  }

  template <Caching CACHING>
  DEVICE void write_result(At at, const PackOf<Input, VEC>& input, const Parameters& parameters,
                           const RowSummary& row) const {
    Vec<Real, VEC> values = epilogue(at, affine(input, parameters, row.statistics));
    if constexpr (DYNAMIC) values = values * row.inverse_scale;
    saved_x.store<CACHING>(at, input);
    y.write<CACHING>(at, values);
  }
};
