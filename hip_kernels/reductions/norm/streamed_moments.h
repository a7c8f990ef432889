// The moments of data that is read once. The pivot moves to the mean after each round, and the
// scale is lowered whenever a value is so large that its square could overflow.
#pragma once
#include "reductions/norm/statistics.h"
#include "reductions/walk.h"

// Scaled values start this small, and the scale falls once a deviation has grown to 2.
constexpr Real HEADROOM = 0x1p-16;

// From 2 up, the top bit of the exponent is set, and one instruction can OR three values.
template <int N>
DEVICE bool any_reaches_two(const Vec<Real, N>& values) {
  FloatBits bits = 0;
  UNROLLED for (int i = 0; i < N; ++i) bits |= bit_cast<FloatBits>(values[i]);
  return bits & bit_cast<FloatBits>(Real(2));
}

// This thread's moments for each of its segments. load(at) gives a pack of VEC elements.
template <class AWalk, class Load>
DEVICE Vec<Moments, AWalk::SEGMENTS> streamed_moments(const AWalk& walk, Load load) {
  constexpr int SEGMENTS = AWalk::SEGMENTS;
  using Loaded = decltype(load(At{}));
  Vec<Moments, SEGMENTS> moments{};
  const auto follow_mean = [&] {
    const Real inverse_count = rough_reciprocal(moments[0].count);
    UNROLLED for (int i = 0; i < SEGMENTS; ++i) {
      moments[i].move_pivot(moments[i].pivot + moments[i].sum * inverse_count);
    }
  };
  const auto lower_scale = [&](const Vec<Real, VEC>& values) {
    const auto magnitudes = vec_of<VEC>([&](int i) { return math::fabs(values[i]); });
    UNROLLED for (int i = 0; i < SEGMENTS; ++i) {
      const Real largest = SEGMENTS == 1 ? combine_all(magnitudes, Largest{}) : magnitudes[i];
      moments[i].limit_scale(normalizing_scale(largest) * HEADROOM);
    }
  };
  const auto deviations_of = [&](const Vec<Real, VEC>& values) {
    return vec_of<VEC>([&](int i) { return moments[i].deviation(values[i]); });
  };
  const auto begin_round = [&](const Loaded& first) {
    if (moments[0].count > 0) return follow_mean();
    moments = vec_of<SEGMENTS>([](int) { return Moments::about(0, normalizing_scale(0)); });
    lower_scale(widen(first));
    const Vec<Real, VEC> values = deviations_of(widen(first));
    UNROLLED for (int i = 0; i < SEGMENTS; ++i) {
      if constexpr (CENTRED) moments[i].pivot = SEGMENTS == 1 ? pivot_among(values) : values[i];
    }
  };
  const auto add = [&](At at, const Loaded& pack) {
    Vec<Real, VEC> deviations = deviations_of(widen(pack));
    if (RESCALES && any_reaches_two(deviations)) {
      lower_scale(widen(pack));
      deviations = deviations_of(widen(pack));
    }
    if constexpr (SEGMENTS == 1) {
      moments[0].add(own_part(at, deviations));
      if (at.foreign) moments[0].count -= foreign_count(at);
    } else {
      UNROLLED for (int i = 0; i < VEC; ++i) moments[i].add(Vec<Real, 1>{{deviations[i]}});
    }
  };
  walk.each(load, add, begin_round);
  if (walk.has_work()) follow_mean();
  return moments;
}
