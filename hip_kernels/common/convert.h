// convert<To>(x): any element type to any other, rounded once, to nearest even.
//
// Integers saturate, and take NaN as 0. fp8 saturates unless told not to.
#pragma once
#include "common/fp8.h"
#include "common/math.h"

template <class T>
constexpr bool is_nibble = same_type<T, s4> || same_type<T, u4>;

// The range of an integer type, and nothing for the others.
template <class T> constexpr s64 highest = 0;
template <> constexpr s64 highest<s64> = 9223372036854775807;
template <> constexpr s64 highest<s32> = 2147483647;
template <> constexpr s64 highest<s16> = 32767;
template <> constexpr s64 highest<u16> = 65535;
template <> constexpr s64 highest<s8> = 127;
template <> constexpr s64 highest<u8> = 255;
template <> constexpr s64 highest<s4> = 7;
template <> constexpr s64 highest<u4> = 15;
template <class T>
constexpr s64 lowest =
    same_type<T, u16> || same_type<T, u8> || same_type<T, u4> ? 0 : -highest<T> - 1;

template <class T>
constexpr bool is_integer = highest<T> != 0;

template <class T>
DEVICE s32 to_integer(T x) {
  if constexpr (same_type<T, s4>) return (x.bits ^ 8) - 8;
  else if constexpr (same_type<T, u4>) return x.bits;
  else return x;
}

template <class To, class From>
DEVICE To saturated(From x) {
  using Integer = Conditional<same_type<To, s64>, s64, s32>;
  Integer value;
  if constexpr (same_type<From, f32> && highest<To> < 65536) {
    // Adding 1.5 * 2^23 rounds, and leaves the integer in the low bits.
    const f32 clamped = fminf(fmaxf(x != x ? 0 : x, f32(lowest<To>)), f32(highest<To>));
    value = bit_cast<s32>(exact_sum(clamped, 0x1.8p23f));
  } else {
    const From whole = math::rint(x);
    value = x != x                       ? 0
            : whole <= From(lowest<To>)  ? Integer(lowest<To>)
            : whole >= From(highest<To>) ? Integer(highest<To>)
                                         : Integer(whole);
  }
  if constexpr (is_nibble<To>) return {u8(value & 15)};
  else return To(value);
}

DEVICE f32 to_f32(f32 x) { return x; }
DEVICE f32 to_f32(bf16 x) { return bit_cast<f32>(u32(x.bits) << 16); }

#ifndef HAS_PAIR_CONVERSIONS
// In bit operations, because only gfx950 has the instruction.
DEVICE u32 bf16_in_upper_half(f32 x) {
  const u32 bits = bit_cast<u32>(x);
  const u32 rounded = bits + 0x7fff + (bits >> 16 & 1);
  return x != x ? 0x7fffffff : rounded;
}
DEVICE bf16 to_bf16(f32 x) { return {u16(bf16_in_upper_half(x) >> 16)}; }
DEVICE u32 to_pair(bf16, f32 low, f32 high) {
  return upper_halves(bf16_in_upper_half(low), bf16_in_upper_half(high));
}
#endif

// An f32 from which any narrower type rounds as it would from x itself. Rounding to nearest twice
// would be wrong next to a tie; truncating, with the last bit set if anything was lost, is not.
template <class T>
DEVICE f32 on_the_way_down(T x) {
  if constexpr (same_type<T, f64>) {
    const f32 nearest = to_f32(x);
    const f64 back = to_f64(nearest);
    if (back == x || x != x) return nearest;
    const bool rounded_outward = x > 0 ? back > x : back < x;
    return bit_cast<f32>((bit_cast<u32>(nearest) - rounded_outward) | 1);
  } else {
    return to_f32(x);
  }
}

// The same for an integer that may have more digits than an f64 holds.
DEVICE f64 on_the_way_down(s64 x) {
  const bool fits = x > -(1ll << 53) && x < 1ll << 53;
  return f64(fits || !(x & 2047) ? x : (x & ~2047ll) | 2048);
}

template <class To, bool SATURATE = true, class From>
DEVICE To convert(From x) {
  if constexpr (same_type<To, From>) return x;
  else if constexpr (same_type<From, boolean>) return To(x.byte != 0);
  else if constexpr (same_type<From, s64> && is_integer<To>) return saturated<To>(x);
  else if constexpr (same_type<From, s64> && same_type<To, f64>) return f64(x);
  else if constexpr (same_type<From, s64>) return convert<To, SATURATE>(on_the_way_down(x));
  else if constexpr (is_integer<From> && same_type<To, s64>) return to_integer(x);
  else if constexpr (same_type<From, s32> && !same_type<To, f32>)
    return convert<To, SATURATE>(f64(x));
  else if constexpr (is_integer<From>) return convert<To, SATURATE>(f32(to_integer(x)));
  else if constexpr (is_integer<To> && same_type<From, f64>) return saturated<To>(x);
  else if constexpr (is_integer<To>) return saturated<To>(to_f32(x));
  else if constexpr (same_type<To, f64>) return to_f64(to_f32(x));
  else if constexpr (same_type<To, f32>) return to_f32(x);
  else if constexpr (same_type<To, f16>) return to_f16(on_the_way_down(x));
  else if constexpr (same_type<To, bf16>) return to_bf16(on_the_way_down(x));
  else return to_fp8<SATURATE>(To{}, on_the_way_down(x));
}
