// From a channel's statistics and sums, the coefficients of its dx (formulas in backward.h).
#pragma once
#include "batch_norm/activation.h"
#include "reductions/norm/affine.h"
#include "reductions/norm/gradient.h"

// A SMOOTH activation's input is h * scale + bias, plus any residual. Otherwise this is empty.
template <bool KEPT>
struct ActivationInput {
  Real mean;
  Real inverse_deviation;
  Real scale;
  Real bias;

  DEVICE static ActivationInput of(Real mean, Real inverse, Real scale, Real bias) {
    return {mean, inverse, scale, bias};
  }
};

template <>
struct ActivationInput<false> {
  static constexpr Real mean = 0, inverse_deviation = 0, scale = 0, bias = 0;

  DEVICE static ActivationInput of(Real, Real, Real, Real) { return {}; }
};

DEVICE Real normalized(Real x, Real mean, Real inverse_deviation) {
  if constexpr (RESCALES) return scale_deviation(x, mean, inverse_deviation, 0);
  else return (x - mean) * inverse_deviation;
}

// dx = (g * g_scale + (x * x_scale - centre) * slope + bias) * gain. The two scales are powers of
// two, which keep each step in range. They are 1 for all but extreme data.
struct alignas(16) ChannelSummary : ActivationInput<SMOOTH> {
  using Input = ActivationInput<SMOOTH>;

  Real centre;
  Real slope;
  Real bias;
  Real gain;
  Real x_scale;
  Real g_scale;

  DEVICE bool is_scaled() const { return RESCALES && (x_scale != 1 || g_scale != 1); }

  // What the activation multiplies dy by, apart from a record.
  template <bool SCALED>
  DEVICE Real activation_slope(Real x, Real residual) const {
    if constexpr (!SMOOTH) return 1;
    const Real z = SCALED ? normalized(x, mean, inverse_deviation) * scale + Input::bias
                          : (x - centre) * gain + Input::bias;
    return smooth_slope(present<Residual> ? z + residual : z);
  }

  // g is dy * through.
  template <bool SCALED>
  DEVICE Real dx(Real dy, Real through, Real x) const {
    const Real scaled_g = (SCALED ? exact_product(dy, g_scale) : dy) * through;
    const Real deviation = SCALED ? multiply_add(x, x_scale, -centre) : x - centre;
    const Real projected = multiply_add(deviation, slope, scaled_g + bias);
    return exact_product(GLOBAL_STATISTICS ? scaled_g : projected, gain);
  }
};

struct Channel {
  Real mean;
  Real inverse_deviation;
  ActivationInput<SMOOTH> input;

  DEVICE Real normalize(Real x) const { return normalized(x, mean, inverse_deviation); }

  DEVICE Real through_activation(Real dy, Real h, Real residual) const {
    if constexpr (!SMOOTH) return dy;
    const Real z = h * input.scale + input.bias;
    return dy * smooth_slope(present<Residual> ? z + residual : z);
  }

  DEVICE ChannelSummary plain_summary(Real scale, const Means& means) const {
    const Real bias = means.h * means.gh - means.g;
    return {input, mean, -means.gh * inverse_deviation, bias, scale * inverse_deviation, 1, 1};
  }

  // Whether plain_summary stays in range, for sums that were not shrunk. | and & avoid branches.
  DEVICE bool is_plain(Real scale, const Means& means) const {
    const auto fits = [&](Real factor) {
      return (factor == 0) | within_range(math::fabs(factor * inverse_deviation));
    };
    return !RESCALES || (fits(1) & fits(scale) & fits(means.gh));
  }

  // scale * inverse_deviation can be out of range even if dx is not. So the gain keeps as much of
  // that product's exponent as fits, and the excess scales g and the means instead.
  DEVICE ChannelSummary scaled_summary(Real scale, const Means& means, int drop) const {
    constexpr int MOST = 2 * MAX_EXPONENT - EXPONENT_BIAS;  // leaves room for the two fractions
    if constexpr (GLOBAL_STATISTICS) drop = 0;
    const int whole = exponent_of(scale) + exponent_of(inverse_deviation) + drop;
    const int kept = math::larger(math::smaller(whole, MOST), -MOST - 1), excess = whole - kept;
    const Real fraction = product_of_fractions(scale, inverse_deviation);
    const Affine of_x = affine_of({mean, 0, inverse_deviation, means.h},
                                  times_power_of_two(-means.gh, excess),
                                  times_power_of_two(-means.g, excess));
    const Real gain = exact_product(fraction, power_of_two(kept));
    const Real g_scale = power_of_two(excess - drop);
    return {input, of_x.centre, of_x.gain, of_x.bias, gain, of_x.scale(), g_scale};
  }
};
