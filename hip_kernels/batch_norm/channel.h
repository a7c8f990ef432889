// From a channel's statistics and sums, the coefficients of its dx (formulas in backward.h).
#pragma once
#include "reductions/norm/affine.h"
#include "reductions/norm/gradient.h"

// dx = g * gain + (x - centre) * slope + bias. For extreme data the summary is scaled, and
//
//   dx = (g * g_scale + (x * x_scale - centre) * slope + bias) * gain
//
// where the two scales are powers of two, which keep each step in range.
struct alignas(16) ChannelSummary {
  Real centre;
  Real slope;
  Real bias;
  Real gain;
  Real x_scale;  // 0 in a plain summary
  Real g_scale;

  DEVICE bool is_scaled() const { return RESCALES && x_scale != 0; }

  DEVICE Real plain_dx(Real g, Real x) const {
    if constexpr (GLOBAL_STATISTICS) return exact_product(g, gain);
    else return multiply_add(x - centre, slope, multiply_add(g, gain, bias));
  }

  DEVICE Real dx(Real g, Real x) const {
    if (!is_scaled()) return plain_dx(g, x);
    const Real scaled_g = exact_product(g, g_scale);
    const Real projected = multiply_add(multiply_add(x, x_scale, -centre), slope, scaled_g + bias);
    return exact_product(GLOBAL_STATISTICS ? scaled_g : projected, gain);
  }
};

struct Channel {
  Real mean;
  Real inverse_deviation;

  DEVICE Real normalize(Real x) const {
    if constexpr (RESCALES) return scale_deviation(x, mean, inverse_deviation, 0);
    else return (x - mean) * inverse_deviation;
  }

  DEVICE ChannelSummary plain_summary(Real scale, const Means& means) const {
    const Real gain = scale * inverse_deviation, bias = means.h * means.gh - means.g;
    return {mean, -means.gh * gain * inverse_deviation, bias * gain, gain};
  }

  // Whether plain_summary stays in range, for sums that were not shrunk. If the means' terms are
  // not large, g * gain overflows only if dx does.
  DEVICE bool is_plain(Real scale, const Means& means) const {
    const ChannelSummary plain = plain_summary(scale, means);
    const auto fits = [](Real product) { return within_range(math::fabs(product)); };
    const bool large = is_large(math::fabs(plain.bias) + math::fabs(means.gh * plain.gain));
    const bool kept = (scale == 0) | (fits(plain.gain) & ((means.gh == 0) | fits(plain.slope)));
    return !RESCALES || (!large & kept & fits(inverse_deviation));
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
    return {of_x.centre, of_x.gain, of_x.bias, gain, of_x.scale(), power_of_two(excess - drop)};
  }
};
