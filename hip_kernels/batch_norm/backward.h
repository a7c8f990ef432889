// What the batch-norm backward kernels share. With h the normalized input, g = dy where the ReLU
// let the result through and E the mean over a channel,
//
//   dx = (g - E[g] - h * E[g * h]) * scale / sqrt(variance + eps)
//   dscale = sum of g * h,  dshift = sum of g,  dresidual = g
#pragma once
#include "batch_norm/relu.h"
#include "common/walk.h"
#include "norm/affine.h"
#include "norm/gradient.h"

struct Channel {
  Real mean;
  Real inverse_deviation;

  DEVICE Real normalize(Real x) const {
    if constexpr (RESCALES) return scale_deviation(x, mean, inverse_deviation, 0);
    else return (x - mean) * inverse_deviation;
  }
};

// A channel's whole formula, as dx = (g * g_scale + (x * x_scale - centre) * slope + bias) * gain.
// The two scales are powers of two, which keep each step in range, and 1 unless the plan RESCALES.
struct alignas(16) ChannelSummary {
  Real centre;
  Real slope;
  Real bias;
  Real gain;  // which may be denormal
  Real x_scale;
  Real g_scale;

  DEVICE Real dx(Real g, Real x) const {
    Affine of_x{{}, centre, slope, bias};
    of_x.set_scale(x_scale);
    if constexpr (!RESCALES) return exact_product(GLOBAL_STATISTICS ? g : g + of_x(x), gain);
    else if constexpr (GLOBAL_STATISTICS) return exact_product(exact_product(g, g_scale), gain);
    else return exact_product(multiply_add(g, g_scale, of_x(x)), gain);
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

  DEVICE ChannelSummary summarize(Index c, const Channel& channel, const Shrunk<Sums>& total,
                                  Real inverse_count) const {
    const Real inverse = channel.inverse_deviation, weight = scale.get(c);
    const Sums& sums = total.sums;
    Real mean_g = sums.g * inverse_count, mean_gh = sums.true_gh(inverse_count) * inverse_count;
    Real gain = exact_product(weight, inverse), g_scale = 1;
    if constexpr (RESCALES) {
      // Where dx fits, the gain still may not. So g takes the excess of an extreme exponent.
      constexpr int MOST = 2 * MAX_EXPONENT - EXPONENT_BIAS;
      const int shift = GLOBAL_STATISTICS ? 0 : total.shift();
      const int whole = exponent_of(weight) + exponent_of(inverse) + shift;
      const int kept = math::larger(math::smaller(whole, MOST), -MOST - 1);
      gain = exact_product(product_of_fractions(weight, inverse), power_of_two(kept));
      g_scale = power_of_two(whole - kept - shift);
      mean_g = times_power_of_two(mean_g, whole - kept);
      mean_gh = times_power_of_two(mean_gh, whole - kept);
    }
    const Statistics statistics{channel.mean, 0, inverse, sums.h * inverse_count};
    const Affine of_x = affine_of(statistics, -mean_gh, -mean_g);
    return {of_x.centre, of_x.gain, of_x.bias, gain, of_x.scale(), g_scale};
  }

  DEVICE void save(Index c, const Shrunk<Sums>& total, Real inverse_count) const {
    dscale.set(c, total.restored(total.sums.true_gh(inverse_count)));
    dshift.set(c, total.restored(total.sums.g));
  }

  // In these, a pack is of one channel, or of VEC.
  template <int CHANNELS>
  DEVICE static void add(const Vec<Real, VEC>& g, const Inputs& in,
                         const Vec<Channel, CHANNELS>& of, Vec<Sums, CHANNELS>& sums) {
    const Vec<Real, VEC> input = widen(in.x);
    const Vec<Real, VEC> h = vec_of<VEC>([&](int i) { return of[i].normalize(input[i]); });
    if constexpr (CHANNELS == 1) sums[0].add(g, h);
    else UNROLL for (int i = 0; i < VEC; ++i) sums[i].add(g[i], h[i]);
  }

  // A thread's sums over its `part`, a Walk or a HeldRow. Without a scale in g, one step is enough.
  template <class Part, int CHANNELS>
  DEVICE auto in_range(const Vec<Sums, CHANNELS>& sums, const Part& part,
                       const Vec<Channel, CHANNELS>& of) const {
    return kept_in_range<1>(sums, [&](const Vec<Real, CHANNELS>& factors) {
      Vec<Sums, CHANNELS> again{};
      part.loop([&](At at) {
        const Inputs in = load<CACHED>(at);
        add(shrunk_by(factors, in.gradient()), in, of, again);
      });
      return again;
    });
  }

  template <Caching CACHING, int CHANNELS>
  DEVICE void write_result(At at, const Inputs& in, const Vec<ChannelSummary, CHANNELS>& of) const {
    const Vec<Real, VEC> g = in.gradient(), input = widen(in.x);
    dresidual.write_if_wanted<CACHING>(at, g);
    dx.write<CACHING>(at, vec_of<VEC>([&](int i) { return of[i].dx(g[i], input[i]); }));
  }

  // The first pass over a Walk's tile. channel_of(i) is the channel of the thread's group i.
  template <class AWalk, class ChannelOf>
  DEVICE Vec<Shrunk<Sums>, AWalk::GROUPS> sum_tile(const AWalk& walk, ChannelOf channel_of) const {
    if (!walk.has_work()) return {};
    const auto channels = vec_of<AWalk::GROUPS>([&](int i) { return channel(channel_of(i)); });
    Vec<Sums, AWalk::GROUPS> sums{};
    walk.each([&](At at) { return load<CACHED>(at); },
              [&](At, const Inputs& in) { add(in.gradient(), in, channels, sums); });
    return in_range(sums, walk, channels);
  }

  // The second, after which its data is not needed again.
  template <class AWalk, int CHANNELS>
  DEVICE void write_tile(const AWalk& walk, const Vec<ChannelSummary, CHANNELS>& of) const {
    const auto write = [&](At at, const Inputs& in) { write_result<STREAMING>(at, in, of); };
    walk.template each<BACKWARDS>([&](At at) { return load<STREAMING>(at); }, write);
  }
};
