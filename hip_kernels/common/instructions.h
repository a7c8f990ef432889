// Each platform's instructions for bytes, shuffles, arithmetic, conversions and streaming.
#pragma once

#include "common/platform.h"

// Four of the eight bytes of `low` and `high`. Each hexadecimal digit of CHOICE numbers one.
template <u32 CHOICE>
DEVICE u32 select_bytes(u32 low, u32 high) {
#ifdef ON_AMD
  constexpr u32 PAIRS = (CHOICE | CHOICE << 8) & 0x00ff00ff;
  return __builtin_amdgcn_perm(high, low, (PAIRS | PAIRS << 4) & 0x0f0f0f0f);
#elif defined(ON_NVIDIA)
  return __byte_perm(low, high, CHOICE);
#else
  const auto byte = [both = u64(high) << 32 | low](u32 n) { return u32(both >> n % 8 * 8 & 255); };
  return byte(CHOICE) | byte(CHOICE >> 4) << 8 | byte(CHOICE >> 8) << 16 | byte(CHOICE >> 12) << 24;
#endif
}

// The word that starts so many bytes into `low`: up to 3, or on NVIDIA 4.
DEVICE u32 word_across(u32 low, u32 high, u32 bytes) {
#ifdef ON_AMD
  return __builtin_amdgcn_alignbyte(high, low, bytes);
#elif defined(ON_NVIDIA)
  return __funnelshift_rc(low, high, 8 * bytes);
#else
  return (u64(high) << 32 | low) >> 8 * bytes;
#endif
}

DEVICE u32 upper_halves(u32 low, u32 high) { return select_bytes<0x7632>(low, high); }

DEVICE u32 multiply_high(u32 a, u32 b) { return __umulhi(a, b); }
DEVICE u64 multiply_high(u64 a, u64 b) { return __umul64hi(a, b); }
DEVICE f32 inverse_root(f32 x) { return rsqrtf(x); }
DEVICE f64 inverse_root(f64 x) { return rsqrt(x); }

// These are good to a few units in the last place. In f32, all but rough_quotient are one
// instruction, and take a denormal argument or result as 0, as rough_quotient does a divisor.
DEVICE f64 rough_reciprocal(f64 x) { return 1 / x; }
DEVICE f64 rough_root(f64 x) { return sqrt(x); }
DEVICE f64 rough_quotient(f64 a, f64 b) { return a / b; }

// a * b + c, fused, so that only the result need be in range. A factor may be denormal.
DEVICE f64 multiply_add(f64 a, f64 b, f64 c) { return fma(a, b, c); }

// What load_streaming and store_streaming move. They ask the caches to evict it first.
struct alignas(16) Quad { u32 words[4]; };

#ifdef ON_NVIDIA

DEVICE u32 shuffle_word(u32 word, int mask) { return __shfl_xor_sync(0xffffffffu, word, mask); }
DEVICE bool any_lane(bool says_so) { return __any_sync(0xffffffffu, says_so); }

DEVICE f32 rough_reciprocal(f32 x) { return __fdividef(1, x); }
DEVICE f32 rough_quotient(f32 a, f32 b) { return __fdividef(a, b); }
DEVICE f32 rough_exp2(f32 x) { return exp2f(x); }
DEVICE f32 rough_root(f32 x) { asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }

// CuPy makes NVRTC flush denormals, which only PTX escapes.
DEVICE f32 to_f32(f64 x) { f32 y; asm("cvt.rn.f32.f64 %0, %1;" : "=f"(y) : "d"(x)); return y; }
DEVICE f64 to_f64(f32 x) { f64 y; asm("cvt.f64.f32 %0, %1;" : "=d"(y) : "f"(x)); return y; }
DEVICE f32 to_f32(f16 x) { f32 y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits)); return y; }
DEVICE f16 to_f16(f32 x) { u16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return {y}; }

DEVICE f32 multiply_add(f32 a, f32 b, f32 c) {
  f32 y;
  asm("fma.rn.f32 %0, %1, %2, %3;" : "=f"(y) : "f"(a), "f"(b), "f"(c));
  return y;
}

DEVICE Quad load_streaming(const Quad* from) {
  const uint4 words = __ldcs(reinterpret_cast<const uint4*>(from));
  return {{words.x, words.y, words.z, words.w}};
}
DEVICE void store_streaming(Quad* to, Quad quad) {
  const u32* words = quad.words;
  __stcs(reinterpret_cast<uint4*>(to), uint4{words[0], words[1], words[2], words[3]});
}

#define EXACT_OPERATION(name, instruction, op)                 \
  DEVICE f32 name(f32 a, f32 b) {                              \
    asm(instruction ".rn.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); \
    return a;                                                  \
  }                                                            \
  DEVICE f64 name(f64 a, f64 b) {                              \
    asm(instruction ".rn.f64 %0, %0, %1;" : "+d"(a) : "d"(b)); \
    return a;                                                  \
  }

#if __CUDA_ARCH__ >= 800
#define HAS_NAN_EXTREMES
DEVICE f32 max_or_nan(f32 a, f32 b) { asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
DEVICE f32 min_or_nan(f32 a, f32 b) { asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }

#define HAS_PAIR_CONVERSIONS
DEVICE bf16 to_bf16(f32 x) { u16 y; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y) : "f"(x)); return {y}; }
DEVICE u32 to_pair(f16, f32 low, f32 high) {
  u32 pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
DEVICE u32 to_pair(bf16, f32 low, f32 high) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
#endif

#if __CUDA_ARCH__ >= 890
#define HAS_FP8_CONVERSIONS  // which saturate
DEVICE u16 to_pair(f8_e4m3, f32 low, f32 high) {
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}
DEVICE u16 to_pair(f8_e5m2, f32 low, f32 high) {
  u16 pair;
  asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}
#endif

#else

#ifdef ON_AMD

// A DPP move within each row of 16 lanes. It reads an inactive lane as 0, so whole waves must reach
// it. The host checks only that every lane reaches some shuffle, not that it is the same one.
template <int CONTROL>
DEVICE u32 move_in_row(u32 word) { return __builtin_amdgcn_mov_dpp(word, CONTROL, 15, 15, true); }

// __shfl_xor goes through the LDS unit, and the wave waits for it. Once a loop over masks is
// unrolled, only one of these moves is left; with branches here, hipRTC 6 would not unroll it.
DEVICE u32 shuffle_word(u32 word, int mask) {
  constexpr int QUAD_XOR_1 = 0xb1, QUAD_XOR_2 = 0x4e;
  const u32 by_1 = move_in_row<QUAD_XOR_1>(word), by_2 = move_in_row<QUAD_XOR_2>(word);
#ifdef __GFX9__
  constexpr int QUAD_XOR_3 = 0x1b, HALF_ROW_XOR_7 = 0x141, ROW_ROTATE = 0x120;
  const u32 by_4 = move_in_row<QUAD_XOR_3>(move_in_row<HALF_ROW_XOR_7>(word));
  const u32 by_8 = move_in_row<ROW_ROTATE + 8>(word);
#else
  constexpr int ROW_XOR = 0x160;
  const u32 by_4 = move_in_row<ROW_XOR + 4>(word), by_8 = move_in_row<ROW_XOR + 8>(word);
#endif
  u32 moved = __shfl_xor(word, mask);
  moved = mask == 1 ? by_1 : moved;
  moved = mask == 2 ? by_2 : moved;
  moved = mask == 4 ? by_4 : moved;
  return mask == 8 ? by_8 : moved;
}

// HIP's __fdividef is a full division, and its exp2f rescales to allow for denormals.
DEVICE f32 rough_reciprocal(f32 x) { return __builtin_amdgcn_rcpf(x); }
DEVICE f32 rough_exp2(f32 x) { return __builtin_amdgcn_exp2f(x); }
DEVICE f32 rough_root(f32 x) { return __builtin_amdgcn_sqrtf(x); }

#else

DEVICE u32 shuffle_word(u32 word, int mask) { return __shfl_xor(word, mask); }

DEVICE f32 flush_denormal(f32 x) { return fabsf(x) < 0x1p-126f ? x * 0 : x; }
DEVICE f32 rough_reciprocal(f32 x) { return flush_denormal(1 / flush_denormal(x)); }
DEVICE f32 rough_exp2(f32 x) { return flush_denormal(exp2f(x)); }
DEVICE f32 rough_root(f32 x) { return sqrtf(flush_denormal(x)); }

#endif

DEVICE bool any_lane(bool says_so) { return __any(says_so); }

// A huge divisor is scaled down first, because its reciprocal would be flushed to 0.
DEVICE f32 rough_quotient(f32 a, f32 b) {
  const f32 scale = fabsf(b) > 0x1p126f ? 0.25f : 1;
  return a * rough_reciprocal(b * scale) * scale;
}

DEVICE f32 to_f32(f64 x) { return f32(x); }
DEVICE f64 to_f64(f32 x) { return f64(x); }
DEVICE f32 to_f32(f16 x) { return f32(bit_cast<_Float16>(x)); }
DEVICE f16 to_f16(f32 x) {
#ifdef ON_AMD
  // Hides where x came from. A product would become v_fma_mixlo_f16 a, b, +0, which loses -0.
  asm("" : "+v"(x));
#endif
  return bit_cast<f16>(_Float16(x));
}

DEVICE f32 multiply_add(f32 a, f32 b, f32 c) { return fmaf(a, b, c); }

#ifdef ON_AMD
using NativeQuad = u32 __attribute__((ext_vector_type(4)));
DEVICE Quad load_streaming(const Quad* from) {
  return bit_cast<Quad>(__builtin_nontemporal_load(reinterpret_cast<const NativeQuad*>(from)));
}
DEVICE void store_streaming(Quad* to, Quad quad) {
  __builtin_nontemporal_store(bit_cast<NativeQuad>(quad), reinterpret_cast<NativeQuad*>(to));
}
#else
DEVICE Quad load_streaming(const Quad* from) { return *from; }
DEVICE void store_streaming(Quad* to, Quad quad) { *to = quad; }
#endif

#ifdef __clang__
#define UNFUSED _Pragma("clang fp contract(off)")
#else
#define UNFUSED  // the host compiler's flags turn fusion off
#endif
#define EXACT_OPERATION(name, instruction, op)             \
  DEVICE f32 name(f32 a, f32 b) { UNFUSED return a op b; } \
  DEVICE f64 name(f64 a, f64 b) { UNFUSED return a op b; }

#endif

// The same bits on every device: correctly rounded, never fused, and with denormals kept.
EXACT_OPERATION(exact_sum, "add", +)
EXACT_OPERATION(exact_difference, "sub", -)
EXACT_OPERATION(exact_product, "mul", *)
EXACT_OPERATION(exact_quotient, "div", /)
