// What the batch-norm forward kernels share. For each channel,
//
//   y = convert(post_ops(activation(scale * (x - mean) / sqrt(variance + eps) + shift + residual)))
#pragma once
#include "batch_norm/activation.h"
#include "batch_norm/running.h"
#include "common/epilogue.h"
#include "reductions/norm/affine.h"
#include "reductions/walk.h"

struct Inputs {
  PackOf<X, VEC> x;
  PackOf<Residual, VEC> residual;
};

struct Forward {
  X x;  // channels by members, or members by channels for channels-last
  Residual residual;
  Y y;
  Record record;
  Scale scale;  // from here on, one for each channel; a missing scale or shift is filled scratch
  Shift shift;
  GivenMean given_mean;  // under GLOBAL_STATISTICS
  GivenVariance given_variance;
  Mean mean;
  Variance variance;
  KeptMean kept_mean;  // what backward reads
  KeptInvStd kept_inv_std;
  KeptBias kept_bias;  // if SMOOTH: the shift, corrected for the mean's rounding
  RunningMean running_mean;
  RunningVariance running_variance;
  Batches batches;  // one s64, which counts the calls
  Epilogue epilogue;
  Population population;
  Real momentum;
  Real unbias;  // n / (n - 1)

  DEVICE Statistics given_statistics(Index channel) const {
    return statistics_from(given_mean.get(channel), given_variance.get(channel), population.eps);
  }

  DEVICE Affine affine(Index channel, const Statistics& statistics) const {
    const Real factor = scale.get(channel);
    return affine_of(statistics, factor, shift.get(channel));
  }

  DEVICE void save(Index channel, const Statistics& statistics) const {
    const Real old_mean = running_mean.get(channel), old_variance = running_variance.get(channel);
    running_mean.set(channel, blend(old_mean, statistics.mean, momentum));
    running_variance.set(channel, blend(old_variance, statistics.variance * unbias, momentum));
    mean.set(channel, statistics.mean);
    variance.set(channel, statistics.variance);
    kept_mean.set(channel, statistics.mean);
    kept_inv_std.set(channel, statistics.inverse_deviation);
    if constexpr (present<KeptBias>) kept_bias.set(channel, affine(channel, statistics).bias);
    if (present<Batches> && channel == 0) {
      batches.store({0, 0}, pack_of(unpack(batches.load<1>({0, 0})) + Batches::Element(1)));
    }
  }

  // The pack belongs to one channel, or has one element of each of VEC channels.
  template <Caching CACHING, int CHANNELS>
  DEVICE void write_result(At at, const Inputs& inputs, const Vec<Affine, CHANNELS>& f) const {
    Vec<Real, VEC> values = transformed(widen(inputs.x), f);
    if constexpr (present<Residual>) values = values + widen(inputs.residual);
    y.write<CACHING>(at, epilogue(at, activated<Y::Element>(values, record, at)));
  }

  // The last pass over a Walk's tile, after which its data is not needed again.
  template <class AWalk, int CHANNELS>
  DEVICE void write_tile(const AWalk& walk, const Vec<Affine, CHANNELS>& f) const {
    const auto load = [&](At at) {
      return Inputs{x.load<VEC, STREAMING>(at), residual.load<VEC, STREAMING>(at)};
    };
    const auto write = [&](At at, const Inputs& in) { write_result<STREAMING>(at, in, f); };
    walk.template each<BACKWARDS>(load, write);
  }
};
