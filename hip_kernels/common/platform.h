// Which compiler is reading this, hipRTC, NVRTC or the host's, and what follows from that.
//
// The host imitates HIP (host/intrinsics.h), so it runs the branches that AMD runs. Nothing is
// included from the system, because the three compilers agree on no standard header.
#pragma once

#include "common/types.h"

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
