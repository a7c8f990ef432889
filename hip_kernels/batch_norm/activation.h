// The fused activation.
//
// ReLU and ReLU6 leave a record for backward: one byte for each pack, with a bit for each element
// let through. For the SMOOTH ones, backward works out their input again.
#pragma once
#include "common/slopes.h"
#include "common/view.h"

enum Activation { NO_ACTIVATION, RELU, RELU6, SILU, HARDSWISH };
constexpr bool SMOOTH = ACTIVATION == SILU || ACTIVATION == HARDSWISH;

static_assert(VEC <= 8, "a pack's bits must fit in a byte");

DEVICE At record_position(At at) {
  return {at.outer, Index(Unsigned<sizeof(Index)>(at.inner) / VEC)};
}

// An element passes if its stored result is not 0, nor ReLU6's 6. NaN passes, so that it is not
// hidden.
template <class Result>
DEVICE Vec<Real, VEC> rectified(const Vec<Real, VEC>& values, const Record& record, At at) {
  constexpr bool HALF = same_type<Result, f16>, BRAIN = same_type<Result, bf16>;
  constexpr Real ROUNDS_TO_ZERO = HALF && present<Record> ? 0x1p-25 : 0;
  constexpr Real ROUNDS_TO_SIX = 6 - (HALF ? 0x1p-9 : BRAIN ? 0x1p-6 : 0);
  u32 passed = 0;
  UNROLLED for (int i = 0; i < VEC; ++i) {
    const bool capped = ACTIVATION == RELU6 && values[i] >= ROUNDS_TO_SIX;
    passed |= u32(!((values[i] <= ROUNDS_TO_ZERO) | capped)) << i;
  }
  record.store(record_position(at), Pack<u8, 1>{{u8(passed)}});
  return vec_of<VEC>([&](int i) {
    const Real value = values[i] <= ROUNDS_TO_ZERO ? Real(0) : values[i];
    return ACTIVATION == RELU6 && value > 6 ? Real(6) : value;
  });
}

template <class Result>
DEVICE Vec<Real, VEC> activated(const Vec<Real, VEC>& z, const Record& record, At at) {
  if constexpr (ACTIVATION == NO_ACTIVATION) return z;
  else if constexpr (!SMOOTH) return rectified<Result>(z, record, at);
  else if constexpr (ACTIVATION == SILU)
    return vec_of<VEC>([&](int i) { return eltwise_swish::of(z[i], 1, 0); });
  else return vec_of<VEC>([&](int i) { return eltwise_hardswish::of(z[i], Real(1) / 6, 0.5); });
}

DEVICE Real smooth_slope(Real z) {
  if constexpr (ACTIVATION == SILU) return eltwise_swish_slope_from_x::of(z, 1, 0);
  else return eltwise_hardswish_slope_from_x::of(z, Real(1) / 6, 0.5);
}

// Without a record, every element passed.
DEVICE u32 load_record(const Record& record, At at) {
  if constexpr (present<Record>) return record.load<1>(record_position(at)).words[0];
  else return ~0u;
}

template <int N>
DEVICE Vec<Real, N> gate(const Vec<Real, N>& dy, u32 passed) {
  return vec_of<N>([&](int i) { return passed >> i & 1 ? dy[i] : Real(0); });
}
