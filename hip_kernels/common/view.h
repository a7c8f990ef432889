// View: an array as a kernel sees it. It owns addressing, vector access and conversion.
//
// Every kernel works on a matrix of `outer` by `inner` positions, in packs that run along `inner`.
// Each index stands for several of the array's axes, and a Map turns it into an offset, so one
// kernel serves any rank, strides and broadcast. core/operands.py builds these structs.
#pragma once
#include "common/pack.h"

// Divides non-negative numbers by a multiplication and a shift.
struct Divisor {
  Index value;
  Index multiplier;
  Index shift;

  DEVICE Index divide(Index n) const {
    using Bits = Unsigned<sizeof(Index)>;
    return Index((multiply_high(Bits(n), Bits(multiplier)) + Bits(n)) >> shift);
  }
};

// Reads an index as a mixed-radix number, lowest digit first, and weighs each digit by its stride.
template <int DIGITS, bool UNIT_STRIDE>
struct Map {
  struct Digit {
    Index stride;
    Divisor radix;
  } digits[DIGITS];

  DEVICE Index operator()(Index index) const {
    Index offset = 0;
    UNROLL for (int d = 0; d < DIGITS; ++d) {
      const Index higher = d + 1 < DIGITS ? digits[d].radix.divide(index) : 0;
      const Index stride = UNIT_STRIDE && d == 0 ? 1 : digits[d].stride;
      offset += (index - higher * digits[d].radix.value) * stride;
      index = higher;
    }
    return offset;
  }
};

struct At {
  Index outer;
  Index inner;
};

template <class T, Access ACCESS, class Outer, class Inner>
struct View {
  using Element = T;

  T* data;
  Outer outer;
  Inner inner;

  DEVICE T* address(At at, int i = 0) const {
    return in_global_memory(data) + (outer(at.outer) + inner(at.inner + i));
  }

  // The N elements from `at` on, in their own type.
  template <int N>
  DEVICE Pack<T, N> load(At at) const {
    if constexpr (ACCESS == VECTOR) {
      return *reinterpret_cast<const Pack<T, N>*>(address(at));
    } else {
      return pack_of(vec_of<N>([&](int i) { return *address(at, ACCESS == UNIFORM ? 0 : i); }));
    }
  }

  template <int N>
  DEVICE void store(At at, const Pack<T, N>& pack) const {
    if constexpr (ACCESS == VECTOR) {
      *reinterpret_cast<Pack<T, N>*>(address(at)) = pack;
    } else {
      const Vec<T, N> items = unpack(pack);
      UNROLL for (int i = 0; i < N; ++i) *address(at, i) = items[i];
    }
  }

  // The same, converting to and from the type of the arithmetic.
  template <int N>
  DEVICE Vec<Real, N> read(At at) const { return widen(load<N>(at)); }

  template <class From, int N>
  DEVICE void write(At at, const Vec<From, N>& values) const { store(at, narrow<T>(values)); }

  // One value of a list, such as a statistic. The caller may decline a list by a null pointer.
  DEVICE Real get(Index i) const { return convert<Real>(*address({0, i})); }

  DEVICE void set(Index i, Real value) const {
    if (data) *address({0, i}) = convert<T>(value);
  }
};

// An operand that this call does not have: it reads as zeros and drops what is written.
struct Absent {
  using Element = Real;

  template <int N>
  DEVICE Pack<Real, N> load(At) const { return {}; }
  template <class T, int N>
  DEVICE void store(At, const Pack<T, N>&) const {}
  template <int N>
  DEVICE Vec<Real, N> read(At) const { return {}; }
  template <class From, int N>
  DEVICE void write(At, const Vec<From, N>&) const {}
  DEVICE Real get(Index) const { return 0; }
  DEVICE void set(Index, Real) const {}
};

template <class Operand, int N>
using PackOf = Pack<typename Operand::Element, N>;
