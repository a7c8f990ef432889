// Pack: N elements as they lie in memory, moved by instructions of up to 16 bytes.
#pragma once
#include "common/convert.h"
#include "common/vec.h"

// Held as whole words, so that narrow elements share registers until they are needed.
template <class T, int N>
struct alignas(min_of<16, N * sizeof(T)>) Pack {
  using Word = Unsigned<min_of<4, N * sizeof(T)>>;
  Word words[N * sizeof(T) / sizeof(Word)];
};

// STREAMING data is not needed again, so caches may evict it. Only 16-byte accesses take the hint.
enum Caching { CACHED, STREAMING };

template <Caching CACHING, class APack>
DEVICE APack load_pack(const APack* from) {
  if constexpr (CACHING == STREAMING && sizeof(APack) == sizeof(Quad)) {
    return bit_cast<APack>(load_streaming(reinterpret_cast<const Quad*>(from)));
  } else {
    return *from;
  }
}

template <Caching CACHING, class APack>
DEVICE void store_pack(APack* to, const APack& pack) {
  if constexpr (CACHING == STREAMING && sizeof(APack) == sizeof(Quad)) {
    store_streaming(reinterpret_cast<Quad*>(to), bit_cast<Quad>(pack));
  } else {
    *to = pack;
  }
}

template <class T, int N>
DEVICE Vec<T, N> unpack(const Pack<T, N>& pack) { return bit_cast<Vec<T, N>>(pack); }

template <class T, int N>
DEVICE Pack<T, N> pack_of(const Vec<T, N>& items) { return bit_cast<Pack<T, N>>(items); }

template <class T, int N>
DEVICE Vec<Real, N> widen(const Pack<T, N>& pack) {
  if constexpr (same_type<T, bf16> && N > 1) {
    // The upper one of a pair is already in place, which compilers do not notice.
    return vec_of<N>([&](int i) {
      const u32 pair = pack.words[i / 2];
      return convert<Real>(bit_cast<f32>(i % 2 ? pair & 0xffff0000 : pair << 16));
    });
  } else {
    const Vec<T, N> items = unpack(pack);
    return vec_of<N>([&](int i) { return convert<Real>(items[i]); });
  }
}

template <class T, bool SATURATE = true, class From, int N>
DEVICE Pack<T, N> narrow(const Vec<From, N>& values) {
#ifdef HAS_PAIR_CONVERSIONS
  constexpr bool IN_PAIRS = same_type<T, bf16> || same_type<T, f16>;
#else
  constexpr bool IN_PAIRS = same_type<T, bf16>;
#endif
  if constexpr (same_type<From, f32> && IN_PAIRS && N > 1) {
    const auto pair = [&](int i) { return to_pair(T{}, values[2 * i], values[2 * i + 1]); };
    return bit_cast<Pack<T, N>>(vec_of<N / 2>(pair));
  } else
#ifdef HAS_FP8_CONVERSIONS
  if constexpr (same_type<From, f32> && (same_type<T, f8_e4m3> || same_type<T, f8_e5m2>) &&
                SATURATE && N > 1) {
    const auto pair = [&](int i) { return to_pair(T{}, values[2 * i], values[2 * i + 1]); };
    return bit_cast<Pack<T, N>>(vec_of<N / 2>(pair));
  } else
#endif
    return pack_of(vec_of<N>([&](int i) { return convert<T, SATURATE>(values[i]); }));
}

// In registers a 4-bit element has a byte to itself. In memory two share one, the first in the low
// half.
template <class T>
DEVICE T nibble_of(T byte, bool high) { return {u8(byte.bits >> 4 * high & 15)}; }

template <class T, int N, int BYTES>
DEVICE Pack<T, N> split_nibbles(const Pack<T, BYTES>& stored) {
  const Vec<T, BYTES> bytes = unpack(stored);
  return pack_of(vec_of<N>([&](int i) { return nibble_of(bytes[i / 2], i % 2); }));
}

template <class T, int N>
DEVICE Pack<T, N / 2> join_nibbles(const Pack<T, N>& pack) {
  const Vec<T, N> items = unpack(pack);
  return pack_of(vec_of<N / 2>([&](int i) {
    return T{u8(items[2 * i].bits | items[2 * i + 1].bits << 4)};
  }));
}
