// Loaders bring a factor's LINES lines to shared memory, DEPTH values of k at a time.
//
// There, a line is always contiguous, in the Input type, with zeros past the end of k. `fetch`
// loads the next values into registers, and `publish` writes them. Neither has a load in a branch.
// A loader that COPIES does neither, and its `copy` sends them straight there without waiting.
#pragma once
#include "tiles/factor.h"

constexpr int QUAD = 16 / sizeof(Input);  // values in 16 bytes
constexpr int LINE_QUADS = DEPTH / QUAD, LINE_BYTES = 16 * LINE_QUADS;
static_assert(LINE_QUADS == 4 || LINE_QUADS == 8, "a line has 64 or 128 bytes");

// The byte at which a line's quad is. The same quad of 8 adjacent lines covers all the banks, which
// suits the steps. If the factor lies ACROSS, so nearly does that of every eighth, for its loader.
template <bool ACROSS>
DEVICE u32 swizzled(u32 line, u32 quad) {
  const u32 turn = line / (8 / LINE_QUADS) ^ (ACROSS ? line / 8 : 0);
  return line * LINE_BYTES + 16 * (quad ^ turn % LINE_QUADS);
}

// The quad that is some lines and quads past the byte `start`. They share no bit with its own.
template <bool ACROSS>
DEVICE Quad* further(u8* stage, u32 start, u32 lines, u32 quads) {
  u8* first = stage + (start ^ swizzled<ACROSS>(lines, quads) % LINE_BYTES);
  return reinterpret_cast<Quad*>(first) + lines * LINE_QUADS;
}

DEVICE Index before(Index end, Index i) { return i < end ? i : end - 1; }

// QUAD elements in registers, as they were loaded: at once, or else one by one.
template <class AFactor, bool AT_ONCE = AFactor::WHOLE_PACKS>
struct Held {
  using Offsets = Vec<Index, 1>;
  typename AFactor::template Stored<QUAD> pack;

  // From index(i), the inner index of element i, which must stay within the array.
  template <class Indices>
  DEVICE static Offsets offsets(const AFactor& factor, Indices index) {
    return {{factor.values.inner(index(QUAD - 1) - (QUAD - 1))}};
  }
  DEVICE void load(const AFactor& factor, Index outer, const Offsets& inner) {
    pack = factor.template load<QUAD>(outer + inner[0]);
  }
  // Converting it any sooner would wait for the load.
  DEVICE auto stored() const {
    auto copy = pack;
    if constexpr (sizeof(pack) >= 4) {
      UNROLLED for (int i = 0; i < sizeof(pack) / 4; ++i) settle(copy.words[i]);
    }
    return copy;
  }
};

template <class AFactor>
struct Held<AFactor, false> {
  using Offsets = Vec<Index, QUAD>;
  using Element = typename AFactor::Element;
  using Bits = Unsigned<sizeof(Element)>;
  // A register each, in the type that AMD's compilers do not pack or extend as it is loaded.
  Vec<Conditional<sizeof(Bits) == 1 || (sizeof(Bits) == 2 && QUAD < 8), u32, Bits>, QUAD> items;

  template <class Indices>
  DEVICE static Offsets offsets(const AFactor& factor, Indices index) {
    return vec_of<QUAD>([&](int i) { return factor.values.inner(index(i)); });
  }
  DEVICE void load(const AFactor& factor, Index outer, const Offsets& inner) {
    UNROLLED for (int i = 0; i < QUAD; ++i) {
      items[i] = bit_cast<Bits>(factor.values.element(outer + inner[i]));
    }
  }
  DEVICE auto stored() const {
    return AFactor::stored(pack_of(vec_of<QUAD>([&](int i) {
      auto item = items[i];
      settle(item);
      return bit_cast<Element>(Bits(item));
    })));
  }
};

// The first `count` values, and then zeros. Unless PARTLY, the count is none or all.
template <bool PARTLY>
DEVICE Quad first_of(const Pack<Input, QUAD>& values, Index count) {
  const int bytes = (count < 0 ? 0 : count < QUAD ? count : QUAD) * sizeof(Input);
  return bit_cast<Quad>(vec_of<4>([&](int i) {
    const int left = bytes - 4 * i;
    const u32 mask = left > 3 ? ~0u : left > 0 ? (1u << 8 * left) - 1 : 0;
    if constexpr (PARTLY) return values.words[i] & mask;
    else return count > 0 ? values.words[i] : 0;
  }));
}

// For packs along k. A thread has the same quad of several lines.
template <class AFactor, int LINES>
struct LineLoader {
  static constexpr bool COPIES = ASYNC_COPIES && AFactor::IS_INPUT && AFactor::WHOLE_PACKS;
  static constexpr int AT_ONCE = THREADS / LINE_QUADS, LOADS = max_of<1, LINES / AT_ONCE>;

  const AFactor& factor;
  Index batch, first_line;
  Index k, end;  // where the next fetch starts
  Vec<Index, LOADS> outer =
      vec_of<LOADS>([&](int i) { return pinned(factor.values.outer(line(i))); });
  u32 start = pinned(swizzled<false>(slot(0), quad()));
  Held<AFactor> held[LOADS];

  // Threads that are left over do the work of others again.
  DEVICE static u32 slot(int i) { return threadIdx.x / LINE_QUADS % LINES + i * AT_ONCE; }
  DEVICE Index line(int i) const { return factor.line(batch, first_line + slot(i)); }
  DEVICE static u32 quad() { return threadIdx.x % LINE_QUADS; }
  DEVICE Quad* place(u8* stage, int i) const {
    return further<false>(stage, start, i * AT_ONCE, 0);
  }
  DEVICE auto inner() const {
    return Held<AFactor>::offsets(factor,
                                  [&](int e) { return before(end, k + quad() * QUAD + e); });
  }

  DEVICE void copy(u8* stage) {
    if constexpr (COPIES) {
      const auto* from = pinned(factor.values.address(inner()[0]));
      const bool inside = k + Index(quad()) * QUAD < end;
      UNROLLED for (int i = 0; i < LOADS; ++i) {
        start_copy(place(stage, i), from + pinned(outer[i]), k < end, inside);
      }
      k += DEPTH;
    }
  }

  DEVICE void fetch() {
    if constexpr (!COPIES) {
      const auto offsets = inner();
      UNROLLED for (int i = 0; i < LOADS; ++i) held[i].load(factor, outer[i], offsets);
      k += DEPTH;
    }
  }

  DEVICE void publish(u8* stage) const {
    if constexpr (!COPIES) {
      const Index first = k - DEPTH + quad() * QUAD;
      UNROLLED for (int i = 0; i < LOADS; ++i) {
        const auto at = [&](int e) { return At{line(i), before(end, first + e)}; };
        const auto values = factor.template input<QUAD>(held[i].stored(), at);
        *place(stage, i) = first_of<!AFactor::WHOLE_PACKS>(values, end - first);
      }
    }
  }
};

// For packs across the lines. A thread loads patches of QUAD lines by PATCH values of k, and
// transposes them in registers. A few adjacent threads cover a cache line, and the next go along k.
template <class AFactor, int LINES>
struct TransposingLoader {
  static constexpr int LOADS = LINES * LINE_QUADS / THREADS;
  static constexpr int PATCH = min_of<QUAD, max_of<LOADS, max_of<1, QUAD / 4>>>;
  static constexpr int PATCHES = max_of<1, LOADS / PATCH>, ALONG_K = DEPTH / PATCH;
  static constexpr int ABREAST = min_of<8, LINES / QUAD>;
  using Offsets = typename Held<AFactor>::Offsets;

  const AFactor& factor;
  Index batch, first_line;
  Index k, end;
  Vec<Offsets, PATCHES> inner = vec_of<PATCHES>([&](int p) {
    return Held<AFactor>::offsets(factor, [&](int e) { return line(p, e); });
  });
  Held<AFactor> held[PATCHES][PATCH];

  DEVICE static u32 slot(int p) {
    const u32 strip = (threadIdx.x + p * THREADS) / (ABREAST * ALONG_K);
    return (strip * ABREAST + threadIdx.x % ABREAST) * QUAD % LINES;
  }
  DEVICE static u32 first_k() { return threadIdx.x / ABREAST % ALONG_K * PATCH; }
  DEVICE Index line(int p, int e) const { return factor.line(batch, first_line + slot(p) + e); }

  DEVICE void copy(u8*) {}

  DEVICE void fetch() {
    UNROLLED for (int i = 0; i < PATCH; ++i) {
      const Index outer = factor.values.outer(before(end, k + first_k() + i));
      UNROLLED for (int p = 0; p < PATCHES; ++p) held[p][i].load(factor, outer, inner[p]);
    }
    k += DEPTH;
  }

  DEVICE void publish(u8* stage) const {
    using Bits = Unsigned<sizeof(Input)>;
    const Index first = k - DEPTH + first_k();
    UNROLLED for (int p = 0; p < PATCHES; ++p) {
      const auto patch = vec_of<PATCH>([&](int i) {
        const auto at = [&](int e) { return At{line(p, e), before(end, first + i)}; };
        const auto values = factor.template input<QUAD>(held[p][i].stored(), at);
        return bit_cast<Vec<Bits, QUAD>>(first_of<false>(values, end - first - i));
      });
      const u32 start =
          swizzled<true>(slot(p), first_k() / QUAD) + first_k() % QUAD * sizeof(Input);
      UNROLLED for (int e = 0; e < QUAD; ++e) {
        *reinterpret_cast<Pack<Bits, PATCH>*>(further<true>(stage, start, e, 0)) =
            pack_of(vec_of<PATCH>([&](int i) { return patch[i][e]; }));
      }
    }
  }
};

template <class AFactor, int LINES>
using Loader =
    Conditional<AFactor::ACROSS, TransposingLoader<AFactor, LINES>, LineLoader<AFactor, LINES>>;
