// The four 8-bit float types, in bit operations: no two AMD GPUs convert the same ones in hardware.
#pragma once

template <int MANTISSA, int BIAS, int LARGEST>
struct Fp8Format {
  using T = Fp8<MANTISSA, BIAS, LARGEST>;
  // The fnuz types have no negative zero: its code is their one NaN. Of the others, e5m2 has
  // infinities, just past its largest value, and e4m3 has NaN there.
  static constexpr bool FNUZ = LARGEST == 0x7f;
  static constexpr bool HAS_INFINITY = LARGEST == 0x7b;
  static constexpr int DROPPED = 23 - MANTISSA;
  static constexpr u32 REBIAS = u32(127 - BIAS) << 23;
  static constexpr u32 SMALLEST_NORMAL = REBIAS + (1 << 23);
  // Adding this power of two leaves a small value as a count of denormal steps in the low bits.
  static constexpr u32 DENORMAL_ANCHOR = SMALLEST_NORMAL + (DROPPED << 23);

  DEVICE static f32 decode(T x) {
    const u32 code = x.bits & 0x7f, sign = u32(x.bits & 0x80) << 24;
    u32 bits = (code << DROPPED) + REBIAS;
    if (code >> MANTISSA == 0) {
      bits = bit_cast<u32>(bit_cast<f32>(DENORMAL_ANCHOR + code) - bit_cast<f32>(DENORMAL_ANCHOR));
    }
    if (FNUZ ? x.bits == 0x80 : code > LARGEST) bits = 0x7fc00000;
    if (HAS_INFINITY && code == LARGEST + 1) bits = 0x7f800000;
    return bit_cast<f32>(bits | sign);
  }

  template <bool SATURATE>
  DEVICE static T encode(f32 x) {
    const u32 bits = bit_cast<u32>(x) & 0x7fffffff, sign = bit_cast<u32>(x) >> 24 & 0x80;
    u32 code = (bits - REBIAS + (1 << (DROPPED - 1)) - 1 + (bits >> DROPPED & 1)) >> DROPPED;
    if (bits < SMALLEST_NORMAL) {
      code = bit_cast<u32>(bit_cast<f32>(bits) + bit_cast<f32>(DENORMAL_ANCHOR)) - DENORMAL_ANCHOR;
    }
    if (code > LARGEST) code = SATURATE ? LARGEST : LARGEST + 1;
    if (bits > 0x7f800000) code = FNUZ ? 0x80 : 0x7f;
    return {u8(FNUZ && code == 0 ? 0 : code | sign)};
  }
};

template <int MANTISSA, int BIAS, int LARGEST>
DEVICE f32 to_f32(Fp8<MANTISSA, BIAS, LARGEST> x) {
  return Fp8Format<MANTISSA, BIAS, LARGEST>::decode(x);
}

template <bool SATURATE, int MANTISSA, int BIAS, int LARGEST>
DEVICE Fp8<MANTISSA, BIAS, LARGEST> to_fp8(Fp8<MANTISSA, BIAS, LARGEST>, f32 x) {
  return Fp8Format<MANTISSA, BIAS, LARGEST>::template encode<SATURATE>(x);
}
