// What the batch-norm backward kernels share. With h the normalized input, g = dy times the
// activation's slope and E the mean over a channel,
//
//   dx = (g - E[g] - h * E[g * h]) * scale / sqrt(variance + eps)
//   dscale = sum of g * h,  dshift = sum of g,  dresidual = g
#pragma once
#include "batch_norm/channel.h"
#include "reductions/walk.h"

struct Inputs {
  PackOf<X, VEC> x;
  PackOf<Dy, VEC> dy;
  PackOf<Residual, VEC> residual;
  u32 passed;

  DEVICE Vec<Real, VEC> gated_dy() const { return gate(widen(dy), passed); }
};

struct Backward {
  Dy dy;  // channels by members, or members by channels for channels-last
  X x;    // which dx does not need under global statistics, unless the activation is SMOOTH
  Residual residual;  // only a SMOOTH activation needs it
  Dx dx;
  Dresidual dresidual;
  Record record;
  Scale scale;  // from here on, one for each channel; any not given is in scratch
  KeptMean kept_mean;
  KeptInvStd kept_inv_std;
  KeptBias kept_bias;
  GivenVariance given_variance;  // with eps, in place of kept_inv_std
  Dscale dscale;
  Dshift dshift;
  Real inverse_count;
  Real eps;

  template <Caching CACHING>
  DEVICE Inputs load(At at) const {
    return {x.load<VEC, CACHING>(at), dy.load<VEC, CACHING>(at), residual.load<VEC, CACHING>(at),
            load_record(record, at)};
  }

  DEVICE Channel channel(Index c) const {
    const Real mean = kept_mean.get(c);
    const Real inverse =
        present<GivenVariance> ? inverse_root(given_variance.get(c) + eps) : kept_inv_std.get(c);
    return {mean, inverse,
            ActivationInput<SMOOTH>::of(mean, inverse, scale.get(c), kept_bias.get(c))};
  }

  DEVICE ChannelSummary summarize(Index c, const Shrunk<Sums>& total, Real inverse_count) const {
    const Channel of = channel(c);
    const Means means = total.sums.means(inverse_count);
    const Real weight = scale.get(c);
    if (total.drop() == 0 && of.is_plain(weight, means)) return of.plain_summary(weight, means);
    return of.scaled_summary(weight, means, total.drop());
  }

  DEVICE void save(Index c, const Shrunk<Sums>& total, Real inverse_count) const {
    dscale.set(c, total.restored(total.sums.true_gh(inverse_count)));
    dshift.set(c, total.restored(total.sums.g));
  }

  // In the methods below, a pack belongs to one channel, or has one element of each of VEC.
  template <int CHANNELS>
  DEVICE static void add(const Inputs& in, const Vec<Channel, CHANNELS>& of,
                         Vec<Sums, CHANNELS>& sums) {
    const Vec<Real, VEC> dy = in.gated_dy(), input = widen(in.x), residual = widen(in.residual);
    const auto h = vec_of<VEC>([&](int i) { return of[i].normalize(input[i]); });
    const auto g =
        vec_of<VEC>([&](int i) { return of[i].through_activation(dy[i], h[i], residual[i]); });
    if constexpr (CHANNELS == 1) sums[0].add(g, h);
    else UNROLLED for (int i = 0; i < VEC; ++i) sums[i].add(g[i], h[i]);
  }

  // A thread's sums over its `part` (a Walk or a HeldRow), shrunk if they could overflow. g does
  // not include the scale, so one step of shrinking is enough.
  template <class Part, int CHANNELS>
  DEVICE auto in_range(const Vec<Sums, CHANNELS>& sums, const Part& part,
                       const Vec<Channel, CHANNELS>& of) const {
    bool large = false;  // tested once, so that the usual path jumps over all the rest at once
    UNROLLED for (int c = 0; c < CHANNELS; ++c) large |= sums[c].is_large();
    if (!large) return vec_of<CHANNELS>([&](int c) { return Shrunk<Sums>::by(0, sums[c]); });
    return vec_of<CHANNELS>([&](int c) {
      return kept_in_range<SHRINK_STEP>(sums[c], [&](int drop) {
        Sums again{};
        part.loop([&](At at) {
          const Inputs in = load<CACHED>(at);
          UNROLLED for (int i = c; i < VEC; i += CHANNELS) {
            const Real dy = in.gated_dy()[i] * power_of_two(-drop);
            const Real h = of[c].normalize(widen(in.x)[i]);
            again.add(of[c].through_activation(dy, h, widen(in.residual)[i]), h);
          }
        });
        return again;
      });
    });
  }

  template <Caching CACHING, int CHANNELS>
  DEVICE void write_result(At at, const Inputs& in, const Vec<ChannelSummary, CHANNELS>& of) const {
    const Vec<Real, VEC> dy = in.gated_dy(), input = widen(in.x), added = widen(in.residual);
    const auto slope = vec_of<VEC>(
        [&](int i) { return of[i].template activation_slope<false>(input[i], added[i]); });
    dresidual.write_if_wanted<CACHING>(at, SMOOTH ? dy * slope : dy);
    const auto result = [&](int i) { return of[i].template dx<false>(dy[i], slope[i], input[i]); };
    dx.write<CACHING>(at, vec_of<VEC>(result));
  }

  // The first pass over a Walk's tile. channel_of(i) is the channel of the thread's segment i.
  template <class AWalk, class ChannelOf>
  DEVICE Vec<Shrunk<Sums>, AWalk::SEGMENTS> sum_tile(const AWalk& walk,
                                                     ChannelOf channel_of) const {
    if (!walk.has_work()) return {};
    const auto channels = vec_of<AWalk::SEGMENTS>([&](int i) { return channel(channel_of(i)); });
    Vec<Sums, AWalk::SEGMENTS> sums{};
    walk.each([&](At at) { return load<CACHED>(at); },
              [&](At, const Inputs& in) { add(in, channels, sums); });
    return in_range(sums, walk, channels);
  }

  // The second and last pass over the tile. summary_of(i) is the summary of segment i.
  template <class AWalk, class SummaryOf>
  DEVICE void write_tile(const AWalk& walk, SummaryOf summary_of) const {
    const auto of = vec_of<AWalk::SEGMENTS>(summary_of);
    bool scaled = false;
    UNROLLED for (int i = 0; i < AWalk::SEGMENTS; ++i) scaled |= of[i].is_scaled();
    if (scaled) return write_scaled(walk, [&](int i) { return summary_of(i % AWalk::SEGMENTS); });
    const auto write = [&](At at, const Inputs& in) { write_result<STREAMING>(at, in, of); };
    walk.template each<BACKWARDS>([&](At at) { return load<STREAMING>(at); }, write);
  }

  // Writes dx for extreme data, element by element to save registers. summary_of(i) is the summary
  // of a pack's element i.
  template <class Part, class SummaryOf>
  DEVICE void write_scaled(const Part& part, SummaryOf summary_of) const {
    part.loop([&](At pack) {
      const u32 passed = load_record(record, pack);
      NO_UNROLL for (int i = 0; i < VEC; ++i) {
        const At at{pack.outer, pack.inner + i};
        const Vec<Real, 1> gated = gate(dy.read<1>(at), passed >> i);
        const ChannelSummary summary = summary_of(i);
        const Real input = x.read<1>(at)[0];
        const Real slope = summary.activation_slope<true>(input, residual.read<1>(at)[0]);
        const Vec<Real, 1> result{{summary.dx<true>(gated[0], slope, input)}};
        dresidual.write_if_wanted(at, gated * slope);
        dx.write(at, result);
      }
    });
  }
};
