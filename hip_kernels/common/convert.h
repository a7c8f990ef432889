// convert<To>(x): any element type to any other, rounded once, to nearest even.
#pragma once

DEVICE f32 to_f32(f32 x) { return x; }
DEVICE f32 to_f32(bf16 x) { return bit_cast<f32>(u32(x.bits) << 16); }

// In bit operations, because only gfx950 has the instruction.
DEVICE bf16 to_bf16(f32 x) {
  const u32 bits = bit_cast<u32>(x);
  const u32 rounded = bits + 0x7fff + (bits >> 16 & 1);
  return {u16(x != x ? 0x7fff : rounded >> 16)};
}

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

template <class To, class From>
DEVICE To convert(From x) {
  if constexpr (same_type<To, From>) return x;
  else if constexpr (same_type<To, f64>) return to_f64(to_f32(x));
  else if constexpr (same_type<To, f32>) return to_f32(x);
  else if constexpr (same_type<To, f16>) return to_f16(on_the_way_down(x));
  else return to_bf16(on_the_way_down(x));
}
