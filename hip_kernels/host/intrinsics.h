// HIP's built-ins, for a kernel compiled as ordinary C++. HOST_WAVE is the wave size to imitate.
#pragma once
#include "host/interface.h"

#define ON_HOST
#define __global__ __attribute__((visibility("hidden")))
#define __launch_bounds__(threads)
#define __shared__ static  // the runtime runs one block at a time
#define threadIdx (host::context->thread)
#define blockIdx (host::context->block)
#define gridDim (host::context->blocks)

// Exports a kernel as a host::Entry.
#define HOST_ENTRY(kernel)                                                    \
  extern "C" __attribute__((visibility("default"))) void enter_##kernel(      \
      const host::Context* context, const void* arguments) {                  \
    host::context = context;                                                  \
    Args copy;                                                                \
    __builtin_memcpy(&copy, arguments, sizeof copy);                          \
    kernel(copy);                                                             \
  }

namespace host {

static const Context* context;

// devices/host.py puts a call of this into every loop that can be long.
inline void checkpoint() { context->checkpoint(); }

// A GPU hands a block stale shared memory. Here it is NaN, so that relying on it shows.
template <class T>
void poison_once_per_block(T& storage) {
  static unsigned long long poisoned_for;
  if (poisoned_for != context->block_serial) __builtin_memset(&storage, 0xff, sizeof storage);
  poisoned_for = context->block_serial;
}

}  // namespace host

inline void __syncthreads(int line = __builtin_LINE()) { host::context->barrier(line); }

inline unsigned __shfl_xor(unsigned word, int mask, int line = __builtin_LINE()) {
  return host::context->shuffle_xor(word, mask, line);
}

inline int __any(int says_so) {
  for (int mask = 1; mask < HOST_WAVE; mask *= 2) says_so |= __shfl_xor(says_so, mask);
  return says_so;
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }

inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }

inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}

inline float rsqrtf(float x) { return 1 / __builtin_sqrtf(x); }
inline double rsqrt(double x) { return 1 / __builtin_sqrt(x); }

#define FROM_LIBM(name) extern "C" float name##f(float); extern "C" double name(double);
FROM_LIBM(erfc)
FROM_LIBM(exp)
FROM_LIBM(exp2)
FROM_LIBM(expm1)
FROM_LIBM(fabs)
FROM_LIBM(log)
FROM_LIBM(log1p)
FROM_LIBM(rint)
FROM_LIBM(sqrt)
FROM_LIBM(tanh)
extern "C" float fmaf(float, float, float);
extern "C" double fma(double, double, double);
extern "C" float fmaxf(float, float);
extern "C" float fminf(float, float);
extern "C" float powf(float, float);
extern "C" double pow(double, double);
