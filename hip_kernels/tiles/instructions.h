// The vendors' instructions that tiles use. Like platform.h, this may ask what it is compiled for.
//
// Each matrix function takes a whole step's operands, and issues as many instructions as the Input
// type needs for them. loops/tiles/steps.py has the types that each GPU has instructions for.
#pragma once
#include "common/pack.h"

using Sum = Conditional<same_type<Input, s8>, s32, Conditional<same_type<Input, f64>, f64, f32>>;

#ifdef ON_AMD

template <class T, int N>
using Native = T __attribute__((ext_vector_type(N)));

// A vector, so that the sums stay in adjacent registers from one instruction to the next.
template <int N>
using Sums = Native<Sum, N>;

// `call` is a builtin's name and arguments, among which a and b are pieces of the operands.
#define IN_PIECES(call, ...)                                                     \
  {                                                                              \
    using Pieces = Vec<__VA_ARGS__, sizeof(Words) / sizeof(__VA_ARGS__)>;        \
    UNROLLED for (int i = 0; i < sizeof(Words) / sizeof(__VA_ARGS__); ++i) {     \
      const auto a = bit_cast<Pieces>(row)[i], b = bit_cast<Pieces>(column)[i]; \
      sums = __builtin_amdgcn_##call;                                            \
    }                                                                            \
  }
#define MFMA(Type, name, ...) \
  if constexpr (same_type<T, Type>) IN_PIECES(mfma_##name(a, b, sums, 0, 0, 0), __VA_ARGS__)
#define WMMA(Type, name, ...) \
  if constexpr (same_type<T, Type>) IN_PIECES(wmma_##name(a, b, sums), __VA_ARGS__)
#define WMMA_S8(name, ...)        \
  if constexpr (same_type<T, s8>) \
  IN_PIECES(wmma_##name(true, a, true, b, sums, false), __VA_ARGS__)

template <class ASums, class Words, class T = Input>
DEVICE void mfma(ASums& sums, const Words& row, const Words& column) {
  MFMA(f32, f32_16x16x4f32, f32)
#ifdef __gfx950__
  MFMA(bf16, f32_16x16x32_bf16, Native<__bf16, 8>)
  MFMA(f16, f32_16x16x32_f16, Native<_Float16, 8>)
  MFMA(s8, i32_16x16x64_i8, Native<s32, 4>)
  MFMA(f8_e4m3, f32_16x16x32_fp8_fp8, s64)
  MFMA(f8_e5m2, f32_16x16x32_bf8_bf8, s64)
#else
  MFMA(bf16, f32_16x16x16bf16_1k, Native<s16, 4>)
#ifdef __gfx90a__
  MFMA(s8, i32_16x16x16i8, s32)
#else
  MFMA(f16, f32_16x16x16f16, Native<_Float16, 4>)
  MFMA(s8, i32_16x16x32_i8, s64)
  MFMA(f8_e4m3fnuz, f32_16x16x32_fp8_fp8, s64)
  MFMA(f8_e5m2fnuz, f32_16x16x32_bf8_bf8, s64)
#endif
#endif
}

template <class ASums, class Words, class T = Input>
DEVICE void wmma(ASums& sums, const Words& row, const Words& column) {
#ifdef __GFX12__
  WMMA(bf16, f32_16x16x16_bf16_w32_gfx12, Native<s16, 8>)
  WMMA(f16, f32_16x16x16_f16_w32_gfx12, Native<_Float16, 8>)
  WMMA(f8_e4m3, f32_16x16x16_fp8_fp8_w32_gfx12, Native<s32, 2>)
  WMMA(f8_e5m2, f32_16x16x16_bf8_bf8_w32_gfx12, Native<s32, 2>)
  WMMA_S8(i32_16x16x16_iu8_w32_gfx12, Native<s32, 2>)
#else
  WMMA(bf16, f32_16x16x16_bf16_w32, Native<s16, 16>)
  WMMA(f16, f32_16x16x16_f16_w32, Native<_Float16, 16>)
  WMMA_S8(i32_16x16x16_iu8_w32, Native<s32, 4>)
#endif
}

// NVIDIA's, which no plan for AMD calls.
template <class... Arguments> DEVICE void mma_sync(Arguments&&...);
template <bool TRANSPOSED, class Address> DEVICE Quad load_matrices(Address);

DEVICE u32 pair_difference(f16, u32 a, u32 b) {
  using Pair = Native<_Float16, 2>;
  return bit_cast<u32>(bit_cast<Pair>(a) - bit_cast<Pair>(b));
}

#else

template <int N>
using Sums = Vec<Sum, N>;

#endif

#ifdef ON_NVIDIA

template <class ASums, class T = Input>
DEVICE void mma_sync(ASums& d, const Quad& a, const Vec<u32, 2>& b) {
#define MMA_SYNC(Type, shape, constraint)                                                    \
  if constexpr (same_type<T, Type>)                                                          \
    asm("mma.sync.aligned." shape " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"   \
        : constraint(d[0]), constraint(d[1]), constraint(d[2]), constraint(d[3])             \
        : "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(a.words[3]), "r"(b[0]), "r"(b[1]))
  MMA_SYNC(bf16, "m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
  MMA_SYNC(f16, "m16n8k16.row.col.f32.f16.f16.f32", "+f");
  MMA_SYNC(s8, "m16n8k32.row.col.s32.s8.s8.s32", "+r");
}

// Four blocks of 8 lines by 16 bytes. Each lane names one line, and gets a word of each block, or
// of its transpose in 16-bit values.
template <bool TRANSPOSED>
DEVICE Quad load_matrices(const Quad* line) {
  Quad blocks;
  u32* words = blocks.words;
#define LOAD_MATRICES(option)                                                             \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" option ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])           \
               : "r"(u32(__cvta_generic_to_shared(line)))                                 \
               : "memory")
  if constexpr (TRANSPOSED) LOAD_MATRICES(".trans");
  else LOAD_MATRICES("");
  return blocks;
}

// AMD's, which no plan for NVIDIA calls.
template <class... Arguments> DEVICE void mfma(Arguments&&...);
template <class... Arguments> DEVICE void wmma(Arguments&&...);

DEVICE u32 pair_difference(f16, u32 a, u32 b) {
  asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

#endif

#if defined(ON_NVIDIA) && __CUDA_ARCH__ >= 800

#define HAS_BF16_PAIR_DIFFERENCE
DEVICE u32 pair_difference(bf16, u32 a, u32 b) {
  asm("fma.rn.bf16x2 %0, %1, %2, %0;" : "+r"(a) : "r"(b), "r"(0xbf80bf80));  // b times -1
  return a;
}

// If it is `wanted`, starts to copy 16 bytes from global to shared memory, or zeros unless
// `inside`. With a branch round it, the compiler would work out each address afresh. The nearest
// cache keeps the bytes only if they are REREAD.
template <bool REREAD>
DEVICE void start_copy(Quad* to, const void* from, bool wanted, bool inside) {
#define START_COPY(cache)                                                       \
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %3, 0; "                         \
               "@p cp.async." cache ".shared.global.L2::128B [%0], [%1], 16, %2; }" \
               :                                                                \
               : "r"(u32(__cvta_generic_to_shared(to))), "l"(from), "r"(inside ? 16 : 0), \
                 "r"(u32(wanted))                                               \
               : "memory")
  if constexpr (REREAD) START_COPY("ca");
  else START_COPY("cg");
}
DEVICE void end_group_of_copies() { asm volatile("cp.async.commit_group;" : : : "memory"); }
template <int GROUPS_LEFT>
DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" : : "n"(GROUPS_LEFT) : "memory");
}

#else

template <bool REREAD>
DEVICE void start_copy(Quad* to, const void* from, bool wanted, bool inside) {
  if (wanted) *to = inside ? *static_cast<const Quad*>(from) : Quad{};
}
DEVICE void end_group_of_copies() {}
template <int GROUPS_LEFT>
DEVICE void wait_for_copies() {}

#endif

// The sum, plus the products of four signed bytes.
DEVICE s32 dot_of_bytes(u32 a, u32 b, s32 sum) {
#ifdef ON_AMD
#if __has_builtin(__builtin_amdgcn_sdot4)
  return __builtin_amdgcn_sdot4(a, b, sum, false);
#endif
#endif
  UNROLLED for (int i = 0; i < 32; i += 8) sum += s8(a >> i) * s8(b >> i);
  return sum;
}

#ifdef HAS_FP8_CONVERSIONS
DEVICE u32 to_f16_pair(f8_e4m3, u16 codes) {
  u32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(codes));
  return pair;
}
DEVICE u32 to_f16_pair(f8_e5m2, u16 codes) { return select_bytes<0x1404>(codes, 0); }
#endif

#ifdef ON_HOST
#include "host/matrix.h"
#endif
