// View: an array as a kernel sees it. It owns addressing, vector access and conversion.
//
// Every kernel works on a matrix of `outer` by `inner` positions, in packs that run along `inner`.
// Each index stands for several of the array's axes, and an IndexMap turns it into an offset, so
// one kernel serves any rank, strides and broadcast. core/operands.py builds these structs, and
// core/encoding.py encodes them.
#pragma once
#include "common/index_map.h"
#include "common/unaligned.h"

struct At {
  Index outer;
  Index inner;
  u32 missing = 0;  // a bit for each element of the pack that must not be read
  u32 foreign = 0;  // and for each that is not this pack's to store or to count
};

// The pack at `at`, if it MAY_OVERRUN its row, without what lies at `end` or past it.
template <int N, bool MAY_OVERRUN>
DEVICE At cut_off(At at, Index end) {
  if (MAY_OVERRUN && end - at.inner < N) at.missing |= at.foreign = ~0u << (end - at.inner);
  return at;
}

template <class T, Access ACCESS, class Outer, class Inner>
struct View {
  using Element = T;
  static constexpr bool IS_VECTOR = ACCESS == VECTOR;
  static constexpr int PER_BYTE = is_nibble<T> ? 2 : 1;
  template <int N>
  using Stored = Pack<T, (N + PER_BYTE - 1) / PER_BYTE>;

  T* data;
  Outer outer;
  Inner inner;

  // The N elements from `at` on, in their own type. Missing ones are zero.
  template <int N, Caching CACHING = CACHED>
  DEVICE Pack<T, N> load(At at) const {
    if (ACCESS == VECTOR && N >= PER_BYTE && !at.missing) {
      const auto stored = load_pack<CACHING>(reinterpret_cast<Stored<N>*>(address(at)));
      if constexpr (is_nibble<T>) return split_nibbles<T, N>(stored);
      else return stored;
    }
    if constexpr (ACCESS == UNALIGNED) {
      if (!at.missing) return load_unaligned<N>(address(at));
    }
    if (ACCESS == UNIFORM && !at.missing) {
      const T value = element(at);
      return pack_of(vec_of<N>([&](int) { return value; }));
    }
    return pack_of(
        vec_of<N>([&](int i) { return at.missing >> i & 1 ? T{} : element(at, i); }));
  }

  // A pack of 4-bit elements must be whole bytes, so that no two threads write to one.
  template <Caching CACHING = CACHED, int N>
  DEVICE void store(At at, const Pack<T, N>& pack) const {
    static_assert(N % PER_BYTE == 0, "half a byte cannot be stored");
    Stored<N> stored;
    if constexpr (is_nibble<T>) stored = join_nibbles(pack);
    else stored = pack;
    if constexpr (ACCESS == VECTOR) {
      if (!at.foreign) {
        return store_pack<CACHING>(reinterpret_cast<Stored<N>*>(address(at)), stored);
      }
    } else if constexpr (ACCESS == UNALIGNED) {
      if (!at.foreign) return store_unaligned(address(at), stored);
    }
    const auto items = unpack(stored);
    UNROLLED for (int i = 0; i < N / PER_BYTE; ++i) {
      if (!(at.foreign >> i & 1)) *address(at, i * PER_BYTE) = items[i];
    }
  }

  // The same, converting to and from Real.
  template <int N>
  DEVICE Vec<Real, N> read(At at) const {
    if (ACCESS == VECTOR || ACCESS == UNALIGNED || at.missing) return widen(load<N>(at));
    return vec_of<N>([&](int i) {
      return convert<Real>(element(at, ACCESS == UNIFORM ? 0 : i));
    });
  }

  template <Caching CACHING = CACHED, class From, int N>
  DEVICE void write(At at, const Vec<From, N>& values) const {
    store<CACHING>(at, narrow<T>(values));
  }

  // The caller may decline some results by a null pointer.
  template <Caching CACHING = CACHED, class From, int N>
  DEVICE void write_if_wanted(At at, const Vec<From, N>& values) const {
    if (data) write<CACHING>(at, values);
  }

  // For a caller that picks packs whose addresses are aligned.
  DEVICE View<T, VECTOR, Outer, Inner> aligned() const { return {data, outer, inner}; }

  // One value of a list, such as a statistic.
  DEVICE Real get(Index i) const { return convert<Real>(element({0, i})); }
  DEVICE void set(Index i, Real value) const { write_if_wanted({0, i}, Vec<Real, 1>{{value}}); }

  DEVICE Index offset(At at, int i = 0) const { return outer(at.outer) + inner(at.inner + i); }
  DEVICE T* address(Index offset) const {
    return in_global_memory(data) + (offset >> (PER_BYTE - 1));
  }

  DEVICE T* address(At at, int i = 0) const {
    if constexpr (SPLIT_ADDRESSES && same_type<Inner, IndexMap<1, true>> && !is_nibble<T>) {
      return address(outer(at.outer)) + Unsigned<sizeof(Index)>(at.inner) + i;
    } else {
      return address(offset(at, i));
    }
  }

  DEVICE T element(At at, int i = 0) const {
    if constexpr (is_nibble<T>) return element(offset(at, i));
    else return *address(at, i);
  }

  DEVICE T element(Index offset) const {
    if constexpr (is_nibble<T>) return nibble_of(*address(offset), offset & 1);
    else return *address(offset);
  }
};

// An operand that is the same everywhere.
struct Number {
  Real value;

  template <int N>
  DEVICE Vec<Real, N> read(At) const { return vec_of<N>([&](int) { return value; }); }
};

// A list whose items have different types. It ends in Absent.
template <class First, class Rest>
struct Chain {
  First first;
  Rest rest;
};

// An operand that this call does not have: it reads as zeros and drops what is written.
struct Absent {
  using Element = Real;

  template <int N, Caching = CACHED>
  DEVICE Pack<Real, N> load(At) const { return {}; }
  template <Caching = CACHED, class T, int N>
  DEVICE void store(At, const Pack<T, N>&) const {}
  template <int N>
  DEVICE Vec<Real, N> read(At) const { return {}; }
  template <Caching = CACHED, class From, int N>
  DEVICE void write(At, const Vec<From, N>&) const {}
  template <Caching = CACHED, class From, int N>
  DEVICE void write_if_wanted(At, const Vec<From, N>&) const {}
  DEVICE Real get(Index) const { return 0; }
  DEVICE void set(Index, Real) const {}
};

template <class Operand, int N>
using PackOf = Pack<typename Operand::Element, N>;
