// The one header that knows which compiler is reading it: hipRTC, NVRTC or the host's.
//
// The host imitates HIP (host/intrinsics.h), so it runs the branches that AMD runs. Nothing is
// included from the system, because the three compilers agree on no standard header.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using s8 = signed char;
using s16 = short;
using s32 = int;
using s64 = long long;
using f32 = float;
using f64 = double;
struct f16 { u16 bits; };
struct bf16 { u16 bits; };
struct boolean { u8 byte; };  // any byte but 0 is true
struct s4 { u8 bits; };
struct u4 { u8 bits; };

// LARGEST is the code of the largest finite value.
template <int MANTISSA, int BIAS, int LARGEST>
struct Fp8 { u8 bits; };
using f8_e4m3 = Fp8<3, 7, 0x7e>;
using f8_e5m2 = Fp8<2, 15, 0x7b>;
using f8_e4m3fnuz = Fp8<3, 8, 0x7f>;
using f8_e5m2fnuz = Fp8<2, 16, 0x7f>;

#if defined(ON_HOST)
constexpr int WAVE = HOST_WAVE;
#elif defined(__HIPCC_RTC__) && defined(__GFX9__)
#define ON_AMD
constexpr int WAVE = 64;
#elif defined(__HIPCC_RTC__)
#define ON_AMD
constexpr int WAVE = 32;
#else
#define ON_NVIDIA
constexpr int WAVE = 32;
#endif

// To save registers, NVIDIA's assembler may delay some loads until others have arrived.
#ifdef ON_NVIDIA
constexpr bool DELAYS_LOADS = true;
#else
constexpr bool DELAYS_LOADS = false;
#endif

// AMD waits for a load by counting those still in flight. Its compilers lose count at a load in a
// branch, and then wait for all. So a thread with nothing to load reads a nearby address instead.
constexpr bool BRANCH_FREE_LOADS = !DELAYS_LOADS;
// AMD's loads and stores add a 32-bit offset and a constant to an address, if these are kept apart.
constexpr bool SPLIT_ADDRESSES = !DELAYS_LOADS;
// AMD's compilers gather floats into pairs for packed arithmetic, which takes more registers.
constexpr bool PAIRS_FLOATS = !DELAYS_LOADS;

#ifndef ON_NVIDIA
#define HAS_UNALIGNED_ACCESS
#endif

// The shared memory of a compute unit, which its resident blocks divide. Some have more.
#ifdef ON_NVIDIA
constexpr int UNIT_SHARED_BYTES = 96 * 1024;
#else
constexpr int UNIT_SHARED_BYTES = 64 * 1024;
#endif

// NVIDIA's assembler is told if registers must be left for MIN_BLOCKS in a compute unit, unless 0.
#ifdef ON_NVIDIA
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS, MIN_BLOCKS)
#else
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)
#endif

#ifdef ON_HOST
#define DEVICE inline
#define UNROLLED
#define NO_UNROLL
#else
#define DEVICE __device__ inline __attribute__((always_inline))
#define UNROLLED _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#endif

// Not memcpy, which hipRTC 6 does byte by byte.
template <class To, class From>
DEVICE To bit_cast(From from) { return __builtin_bit_cast(To, from); }

// The block's one shared T, uninitialized.
template <class T>
DEVICE T& shared_memory() {
  __shared__ T storage;
#ifdef ON_HOST
  host::poison_once_per_block(storage);
#endif
  return storage;
}

// The same for a T of the size that the plan states, which may be all of the target's budget.
// NVIDIA gives more than 48 KiB only at the launch.
template <class T>
DEVICE T& planned_shared_memory() {
#ifdef ON_NVIDIA
  extern __shared__ __align__(128) u8 planned_bytes[];
  return *reinterpret_cast<T*>(planned_bytes);
#else
  return shared_memory<T>();
#endif
}

// Hints for compilers, which change no value.

// hipRTC 6 can lose track of a pointer inside a struct, and then uses slower flat accesses.
template <class T>
DEVICE T* in_global_memory(T* pointer) {
#ifdef ON_AMD
  return (T*)(__attribute__((address_space(1))) T*)u64(pointer);
#else
  return pointer;
#endif
}

// A pointer to a list in scratch memory, which one launch leaves to the next. A field of Args names
// it by an alias, because Python reads a field's type as one word.
#ifdef ON_NVIDIA
template <class T>
using Scratch = T*;
#else
template <class T>
struct Scratch {
  T* data;

  DEVICE T& operator[](s64 i) const { return in_global_memory(data)[i]; }
};
#endif

// Makes the compiler derive values from this word afresh, rather than keep them all in registers.
DEVICE void forget_derived(u32& word) {
#ifdef ON_AMD
  asm volatile("" : "+v"(word));
#elif defined(ON_NVIDIA)
  asm volatile("" : "+r"(word));
#endif
}

// The same offset or address, which NVIDIA's compiler then neither derives again nor takes apart.
template <class T>
DEVICE T pinned(T offset) {
#ifdef ON_NVIDIA
  if constexpr (sizeof(T) == 4) asm volatile("" : "+r"(offset));
  else asm volatile("" : "+l"(offset));
#endif
  return offset;
}

// Makes the compiler work out this value here, rather than keep what it is made from until later.
template <class T>
DEVICE void settle(T& value) {
#ifdef ON_AMD
  asm volatile("" : "+v"(value));
#endif
}

// No instruction moves past this, so the loads before it do not sink into the branches that use
// them, and later ones do not rise and take registers.
DEVICE void issue_loads() {
#ifdef ON_AMD
  __builtin_amdgcn_sched_barrier(0);
#endif
}

// Before loaded values go to shared memory. Or NVIDIA may store one, and so wait for it, before it
// has asked for the next.
DEVICE void finish_issuing_loads() {
#ifdef ON_NVIDIA
  __syncwarp(__activemask());
#endif
}

// A barrier that orders only shared memory. On Radeon, __syncthreads also waits for global loads,
// and so does the barrier's builtin under hipRTC 6.
DEVICE void shared_memory_barrier() {
#if defined(__GFX12__)
  asm volatile("s_wait_dscnt 0\ns_barrier_signal -1\ns_barrier_wait -1" : : : "memory");
#elif defined(__GFX10__) || defined(__GFX11__)
  asm volatile("s_waitcnt lgkmcnt(0)\ns_barrier" : : : "memory");
#else
  __syncthreads();
#endif
}

// Orders one wave's own accesses to shared memory.
DEVICE void wave_barrier() {
#ifdef ON_AMD
  __builtin_amdgcn_wave_barrier();  // LDS serves a wave in order: only the compiler needs telling
  asm volatile("" : : : "memory");
#elif defined(ON_NVIDIA)
  __syncwarp();
#else
  __shfl_xor(0, 0);
#endif
}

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
