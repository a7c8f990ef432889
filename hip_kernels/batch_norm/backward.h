// What the batch-norm backward kernels share. With h the normalized input, g = dy where the ReLU
// let the result through and E the mean over a channel,
//
//   dx = (g - E[g] - h * E[g * h]) * scale / sqrt(variance + eps)
//   dscale = sum of g * h,  dshift = sum of g,  dresidual = g
#pragma once
#include "batch_norm/relu.h"
#include "norm/gradient.h"

struct Channel {
  Real mean;
  Real inverse_deviation;

  DEVICE Real normalize(Real x) const { return (x - mean) * inverse_deviation; }
};

// All that dx needs to know of a channel.
struct alignas(16) ChannelSummary {
  Channel channel;
  Projection projection;
  Real gain;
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

  DEVICE Inputs load(At at) const {
    return {x.load<VEC>(at), dy.load<VEC>(at), load_record(record, at)};
  }

  DEVICE Channel channel(Index c) const {
    return {workspace_mean.get(c), workspace_inv_std.get(c)};
  }

  DEVICE ChannelSummary summarize(Index c, const Channel& channel, const Sums& total) const {
    Projection projection = total.projection(inverse_count);
    projection.mean_g -= projection.offset * projection.mean_gh;  // once, rather than from each h
    return {channel, projection, scale.get(c) * channel.inverse_deviation};
  }

  DEVICE void save(Index c, const Sums& total) const {
    dscale.set(c, total.true_gh(inverse_count));
    dshift.set(c, total.g);
  }

  // A pack is of one channel, or of VEC.
  template <int CHANNELS>
  DEVICE void write_result(At at, const Inputs& in, const Vec<ChannelSummary, CHANNELS>& of) const {
    const Vec<Real, VEC> g = in.gradient(), input = widen(in.x);
    dresidual.write_if_wanted(at, g);
    dx.write(at, vec_of<VEC>([&](int i) {
      return of[i].projection(g[i], of[i].channel.normalize(input[i])) * of[i].gain;
    }));
  }
};
