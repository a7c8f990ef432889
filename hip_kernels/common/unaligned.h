// Moves a pack whose elements are side by side, at an address that is aligned only for one of them.
//
// AMD's instructions take any address. Elsewhere the pack is taken apart into aligned pieces, none
// of which has a byte from outside it.
#pragma once
#include "common/math.h"
#include "common/pack.h"

// Half of the words, from so many bytes on. Those are fewer than half, which is 16 at most.
template <int COUNT>
DEVICE Vec<u32, COUNT / 2> words_from(const Vec<u32, COUNT>& words, u32 bytes) {
  const auto moved = [&](int step, const Vec<u32, COUNT>& from) {
    return vec_of<COUNT>([&](int i) {
      return math::pick(step < COUNT / 2 && bytes & 4 * step, from[(i + step) % COUNT], from[i]);
    });
  };
  const Vec<u32, COUNT> whole = moved(1, moved(2, words));
  return vec_of<COUNT / 2>([&](int i) { return word_across(whole[i], whole[i + 1], bytes % 4); });
}

#ifdef HAS_UNALIGNED_ACCESS

template <class T, int N>
struct __attribute__((packed, aligned(sizeof(T)))) UnalignedPack {
  decltype(Pack<T, N>::words) words;
};

template <int N, class T>
DEVICE Pack<T, N> load_unaligned(const T* from) {
  return bit_cast<Pack<T, N>>(*reinterpret_cast<const UnalignedPack<T, N>*>(from));
}

template <class T, int N>
DEVICE void store_unaligned(T* to, const Pack<T, N>& pack) {
  *reinterpret_cast<UnalignedPack<T, N>*>(to) = bit_cast<UnalignedPack<T, N>>(pack);
}

#else

// The aligned words under a pack of WORDS words. The first and the last hold one word of it between
// them, which is called its rim and moves an element at a time.
template <class T, int WORDS>
struct WordsUnder {
  using Bits = Unsigned<sizeof(T)>;
  static constexpr int RIM = 4 / sizeof(T);

  u32 skew;
  u8* start;

  DEVICE WordsUnder(const T* pack) : skew(u64(pack) & (4 - sizeof(T))), start((u8*)pack - skew) {}

  DEVICE u32& word(int i) const { return reinterpret_cast<u32*>(start)[i]; }
  DEVICE Bits& rim(int i) const {
    return reinterpret_cast<Bits*>(start + (i * sizeof(T) < skew ? 4 * WORDS : 0))[i];
  }
};

template <class T, int N>
constexpr bool has_rim = sizeof(T) < 4 && N * sizeof(T) >= 4;

template <int N, class T>
DEVICE Pack<T, N> load_unaligned(const T* from) {
  if constexpr (has_rim<T, N>) {
    constexpr int WORDS = N * sizeof(T) / 4;
    const WordsUnder<T, WORDS> under(from);
    Pack<T, N> held;
    Vec<u32, under.RIM> rim = {};
    // The branches only load, so that nothing waits in them.
    if (u64(from) % alignof(Pack<T, N>) == 0) {
      held = *reinterpret_cast<const Pack<T, N>*>(from);
    } else {
      held.words[0] = under.rim(0);
      UNROLLED for (int i = 1; i < under.RIM; ++i) rim[i] = under.rim(i);
      UNROLLED for (int i = 1; i < WORDS; ++i) held.words[i] = under.word(i);
    }
    UNROLLED for (int i = 1; i < under.RIM; ++i) held.words[0] += rim[i] << 8 * sizeof(T) * i;
    return bit_cast<Pack<T, N>>(vec_of<WORDS>([&](int i) {
      return word_across(held.words[i], held.words[(i + 1) % WORDS], under.skew);
    }));
  } else {
    return pack_of(vec_of<N>([&](int i) { return from[i]; }));
  }
}

template <class T, int N>
DEVICE void store_in_pieces(T* to, const Pack<T, N>& pack) {
  if constexpr (has_rim<T, N>) {
    constexpr int WORDS = N * sizeof(T) / 4;
    const WordsUnder<T, WORDS> under(to);
    const auto word = [&](int i) {
      return word_across(pack.words[(i + WORDS - 1) % WORDS], pack.words[i], 4 - under.skew);
    };
    UNROLLED for (int i = 0; i < under.RIM; ++i) under.rim(i) = word(0) >> 8 * sizeof(T) * i;
    UNROLLED for (int i = 1; i < WORDS; ++i) under.word(i) = word(i);
  } else {
    UNROLLED for (int i = 0; i < N; ++i) to[i] = unpack(pack)[i];
  }
}

// Each piece would be a write of part of a sector, of which the caches take only so many. So a lane
// whose pack follows its neighbour's stores the aligned pack that straddles the two. Only the packs
// at the ends of such a run go in pieces.
template <class T, int N>
DEVICE void store_unaligned(T* to, const Pack<T, N>& pack) {
  constexpr int BYTES = N * sizeof(T), WORDS = BYTES / 4;
  if constexpr (BYTES == 8 || BYTES == 16) {
    const u32 lanes = __activemask(), own = 1u << threadIdx.x % 32;
    const u64 before = __shfl_up_sync(lanes, u64(to), 1);
    const bool follows = (lanes & own >> 1) && before + BYTES == u64(to);
    const bool followed = __ballot_sync(lanes, follows) & own << 1;
    const auto both = vec_of<2 * WORDS>([&](int i) {
      return i < WORDS ? __shfl_up_sync(lanes, pack.words[i], 1) : pack.words[i - WORDS];
    });
    const u32 skew = u64(to) & (BYTES - sizeof(T));
    if (!skew) return store_pack<CACHED>(reinterpret_cast<Pack<T, N>*>(to), pack);
    if (follows) {
      const auto straddling = bit_cast<Pack<T, N>>(words_from(both, BYTES - skew));
      *reinterpret_cast<Pack<T, N>*>((u8*)to - skew) = straddling;
      if (followed) return;
    }
  }
  store_in_pieces(to, pack);
}

#endif
