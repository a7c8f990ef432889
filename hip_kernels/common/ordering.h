// Barriers, and hints on a compiler's order, registers and pointers. None changes a value.
#pragma once

#include "common/platform.h"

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
