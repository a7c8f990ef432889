// What the batch-norm backward kernels share. With h the normalized input, g = dy where the ReLU
// let the result through and E the mean over a channel,
//
//   dx = (g - E[g] - h * E[g * h]) * scale / sqrt(variance + eps)
//   dscale = sum of g * h,  dshift = sum of g,  dresidual = g
#pragma once
#include "batch_norm/relu.h"
#include "common/walk.h"
#include "norm/gradient.h"
#include "norm/statistics.h"

struct Channel {
  Real mean;
  Real inverse_deviation;

  DEVICE Real normalize(Real x) const {
    if constexpr (RESCALES) return scale_deviation(x, mean, inverse_deviation, 0);
    else return (x - mean) * inverse_deviation;
  }
};

// A channel's whole formula, as dx = (g - mean_g + (x - centre) * slope) * scale() * gain. The slope
// and the gain may be denormal.
struct alignas(16) ChannelSummary : Scaled<RESCALES> {
  Real centre;
  Real slope;
  Real mean_g;
  Real gain;

  DEVICE Real dx(Real g, Real x) const {
    if constexpr (GLOBAL_STATISTICS) return amplified(g);
    const Real projected = RESCALES ? scale_deviation(x, centre, slope, g - mean_g)
                                    : multiply_add(x - centre, slope, g - mean_g);
    return amplified(projected);
  }

  DEVICE Real amplified(Real value) const {
    return exact_product(RESCALES ? exact_product(value, scale()) : value, gain);
  }

  // Where dx fits, a * b still may not. So scale() takes the excess of an extreme exponent.
  DEVICE void set_gain(Real a, Real b) {
    constexpr int MOST = 2 * MAX_EXPONENT - EXPONENT_BIAS;
    const int whole = exponent_of(a) + exponent_of(b);
    const int kept = math::larger(math::smaller(whole, MOST), -MOST - 1);
    gain = RESCALES ? exact_product(product_of_fractions(a, b), power_of_two(kept))
                    : exact_product(a, b);
    set_scale(power_of_two(whole - kept));
  }
};

struct Inputs {
  PackOf<X, VEC> x;
  PackOf<Dy, VEC> dy;
  u32 passed;

  DEVICE Vec<Real, VEC> gradient() const { return gate(widen(dy), passed); }
};

struct Backward {
  Dy dy;  // channels by members, or members by channels for channels-last
  X x;
  Dx dx;
  Dresidual dresidual;
  Record record;
  Scale scale;  // from here on, one for each channel; what the caller lacks is in scratch
  WorkspaceMean workspace_mean;
  WorkspaceInvStd workspace_inv_std;
  Dscale dscale;
  Dshift dshift;
  Real inverse_count;

  template <Caching CACHING>
  DEVICE Inputs load(At at) const {
    return {x.load<VEC, CACHING>(at), dy.load<VEC, CACHING>(at), load_record(record, at)};
  }

  DEVICE Channel channel(Index c) const {
    return {workspace_mean.get(c), workspace_inv_std.get(c)};
  }

  DEVICE ChannelSummary summarize(Index c, const Channel& channel, const Projection& p) const {
    const Real slope = exact_product(channel.inverse_deviation, -p.mean_gh);
    ChannelSummary summary{{}, channel.mean, slope, p.mean_g - p.offset * p.mean_gh, 0};
    summary.set_gain(scale.get(c), channel.inverse_deviation);
    return summary;
  }

  DEVICE void save(Index c, const Sums& total, Real inverse_count) const {
    dscale.set(c, total.true_gh(inverse_count));
    dshift.set(c, total.g);
  }

  // In these, a pack is of one channel, or of VEC.
  template <int CHANNELS>
  DEVICE static void add(const Inputs& in, const Vec<Channel, CHANNELS>& of,
                         Vec<Sums, CHANNELS>& sums) {
    const Vec<Real, VEC> g = in.gradient(), input = widen(in.x);
    const Vec<Real, VEC> h = vec_of<VEC>([&](int i) { return of[i].normalize(input[i]); });
    if constexpr (CHANNELS == 1) sums[0].add(g, h);
    else UNROLL for (int i = 0; i < VEC; ++i) sums[i].add(g[i], h[i]);
  }

  template <Caching CACHING, int CHANNELS>
  DEVICE void write_result(At at, const Inputs& in, const Vec<ChannelSummary, CHANNELS>& of) const {
    const Vec<Real, VEC> g = in.gradient(), input = widen(in.x);
    dresidual.write_if_wanted<CACHING>(at, g);
    dx.write<CACHING>(at, vec_of<VEC>([&](int i) { return of[i].dx(g[i], input[i]); }));
  }

  // The first pass over a Walk's tile. channel_of(i) is the channel of the thread's group i.
  template <class AWalk, class ChannelOf>
  DEVICE Vec<Sums, AWalk::GROUPS> sum_tile(const AWalk& walk, ChannelOf channel_of) const {
    Vec<Sums, AWalk::GROUPS> sums{};
    if (walk.has_work()) {
      const auto channels = vec_of<AWalk::GROUPS>([&](int i) { return channel(channel_of(i)); });
      walk.each([&](At at) { return load<CACHED>(at); },
                [&](At, const Inputs& in) { add(in, channels, sums); });
    }
    return sums;
  }

  // The second, after which its data is not needed again.
  template <class AWalk, int CHANNELS>
  DEVICE void write_tile(const AWalk& walk, const Vec<ChannelSummary, CHANNELS>& of) const {
    const auto write = [&](At at, const Inputs& in) { write_result<STREAMING>(at, in, of); };
    walk.template each<BACKWARDS>([&](At at) { return load<STREAMING>(at); }, write);
  }
};
