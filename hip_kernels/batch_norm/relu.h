// The fused ReLU and its record: one byte for each pack, with a bit for each element let through.
#pragma once
#include "common/view.h"

static_assert(VEC <= 8, "a pack's bits must fit in a byte");

DEVICE At record_position(At at) {
  return {at.outer, Index(Unsigned<sizeof(Index)>(at.inner) / VEC)};
}

// An element passes if its stored result is not 0. NaN passes, so that it is not hidden.
template <class Result>
DEVICE Vec<Real, VEC> relu(const Vec<Real, VEC>& values, const Record& record, At at) {
  constexpr Real ROUNDS_TO_ZERO = same_type<Result, f16> && present<Record> ? 0x1p-25 : 0;
  u32 passed = 0;
  UNROLLED for (int i = 0; i < VEC; ++i) passed |= u32(!(values[i] <= ROUNDS_TO_ZERO)) << i;
  record.store(record_position(at), Pack<u8, 1>{{u8(passed)}});
  return vec_of<VEC>([&](int i) { return values[i] <= ROUNDS_TO_ZERO ? Real(0) : values[i]; });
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
