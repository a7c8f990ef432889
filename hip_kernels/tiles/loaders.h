// Loaders bring a factor's LINES lines to a buffer of shared memory, DEPTH values of k at a time.
//
// There, they are in the Input type, with zeros past the end of k. `fetch` loads the next values
// into registers, and `publish` writes them. Neither has a load in a branch. Where it can, a loader
// does neither, and its `copy` sends them straight there without waiting.
#pragma once
#include "tiles/buffers.h"
#include "tiles/held.h"

template <class AFactor>
constexpr bool is_copied = ASYNC_COPIES && AFactor::IS_INPUT && AFactor::WHOLE_PACKS &&
                           !AFactor::SHIFTS_PADDING && (!AFactor::ACROSS || sizeof(Input) == 2);

// What every loader starts from. A line past the last stands for the last.
template <class Walk>
struct Cursor {
  Walk walk;
  Index first_line;
  Index k, end;  // where the next fetch starts

  DEVICE Index line(u32 slot) const { return before(walk.factor.lines, first_line + Index(slot)); }
};

// For packs along k. A thread has the same quad of several lines.
template <class Walk, int LINES>
struct LineLoader : Cursor<Walk> {
  using Buffer = ByLine<false>;
  using Cursor<Walk>::walk, Cursor<Walk>::k, Cursor<Walk>::end;
  static constexpr bool COPIES = is_copied<typename Walk::Operand>;
  static constexpr int AT_ONCE = THREADS / LINE_QUADS, LOADS = max_of<1, LINES / AT_ONCE>;

  Vec<typename Walk::Spot, LOADS> outer = vec_of<LOADS>([&](int i) { return walk.outer(line(i)); });
  u32 start = pinned(Buffer::start(slot(0), quad()));
  Held<Walk> held[LOADS];

  // Threads that are left over do the work of others again, but start no copy: copies would race.
  DEVICE static bool left_over() { return AT_ONCE > LINES && threadIdx.x >= LINES * LINE_QUADS; }
  DEVICE static u32 slot(int i) { return threadIdx.x / LINE_QUADS % LINES + i * AT_ONCE; }
  DEVICE Index line(int i) const { return Cursor<Walk>::line(slot(i)); }
  DEVICE static u32 quad() { return threadIdx.x % LINE_QUADS; }
  DEVICE Quad* place(u8* buffer, int i) const {
    return Buffer::further(buffer, start, i * AT_ONCE, 0);
  }
  DEVICE auto inner() const {
    return Held<Walk>::spots(walk, [&](int e) { return before(end, k + quad() * QUAD + e); });
  }

  DEVICE void copy(u8* buffer) {
    if constexpr (COPIES) {
      const auto spot = inner()[0];
      const bool inside = k + Index(quad()) * QUAD < end;
      UNROLLED for (int i = 0; i < LOADS; ++i) {
        start_copy<Walk::REREADS>(place(buffer, i), walk.address(outer[i], spot),
                                  (k < end) & !left_over(), inside & walk.has(outer[i], spot));
      }
      k += DEPTH;
    }
  }

  DEVICE void fetch() {
    if constexpr (!COPIES) {
      const auto spots = inner();
      UNROLLED for (int i = 0; i < LOADS; ++i) held[i].load(walk, outer[i], spots);
      k += DEPTH;
    }
  }

  DEVICE void publish(u8* buffer) const {
    if constexpr (!COPIES) {
      const Index first = k - DEPTH + quad() * QUAD;
      UNROLLED for (int i = 0; i < LOADS; ++i) {
        const auto at = [&](int e) { return walk.place(line(i), before(end, first + e)); };
        *place(buffer, i) =
            first_of<!Walk::Operand::WHOLE_PACKS>(inputs_of(walk, held[i], at), end - first);
      }
    }
  }
};

// For packs across the lines. A thread loads patches of QUAD lines by PATCH values of k, and
// transposes them in registers. A few adjacent threads cover a cache line, and the next go along k.
template <class Walk, int LINES>
struct TransposingLoader : Cursor<Walk> {
  using Buffer = ByLine<true>;
  using Cursor<Walk>::walk, Cursor<Walk>::k, Cursor<Walk>::end;
  static constexpr int LOADS = LINES * LINE_QUADS / THREADS;
  static constexpr int PATCH = min_of<QUAD, max_of<LOADS, max_of<1, QUAD / 4>>>;
  static constexpr int PATCHES = max_of<1, LOADS / PATCH>, ALONG_K = DEPTH / PATCH;
  static constexpr int ABREAST = min_of<8, LINES / QUAD>;

  Vec<typename Held<Walk>::Spots, PATCHES> inner = vec_of<PATCHES>(
      [&](int p) { return Held<Walk>::spots(walk, [&](int e) { return line(p, e); }); });
  Held<Walk> held[PATCHES][PATCH];

  DEVICE static u32 slot(int p) {
    const u32 strip = (threadIdx.x + p * THREADS) / (ABREAST * ALONG_K);
    return (strip * ABREAST + threadIdx.x % ABREAST) * QUAD % LINES;
  }
  DEVICE static u32 first_k() { return threadIdx.x / ABREAST % ALONG_K * PATCH; }
  DEVICE Index line(int p, int e) const { return Cursor<Walk>::line(slot(p) + e); }

  DEVICE void copy(u8*) {}

  DEVICE void fetch() {
    UNROLLED for (int i = 0; i < PATCH; ++i) {
      const auto outer = walk.outer(before(end, k + first_k() + i));
      UNROLLED for (int p = 0; p < PATCHES; ++p) held[p][i].load(walk, outer, inner[p]);
    }
    k += DEPTH;
  }

  DEVICE void publish(u8* buffer) const {
    using Bits = Unsigned<sizeof(Input)>;
    const Index first = k - DEPTH + first_k();
    UNROLLED for (int p = 0; p < PATCHES; ++p) {
      const auto patch = vec_of<PATCH>([&](int i) {
        const auto at = [&](int e) { return walk.place(line(p, e), before(end, first + i)); };
        const auto values = inputs_of(walk, held[p][i], at);
        return bit_cast<Vec<Bits, QUAD>>(first_of<false>(values, end - first - i));
      });
      const u32 start = Buffer::start(slot(p), first_k() / QUAD) + first_k() % QUAD * sizeof(Input);
      UNROLLED for (int e = 0; e < QUAD; ++e) {
        *reinterpret_cast<Pack<Bits, PATCH>*>(Buffer::further(buffer, start, e, 0)) =
            pack_of(vec_of<PATCH>([&](int i) { return patch[i][e]; }));
      }
    }
  }
};

// For packs across the lines that are copied as they lie. A few adjacent threads cover a cache
// line, and the next go along k. A thread has the same few values of k of several packs of lines.
template <class Walk, int LINES>
struct CrossLoader : Cursor<Walk> {
  using Buffer = ByDepth<LINES>;
  using Cursor<Walk>::walk, Cursor<Walk>::k, Cursor<Walk>::end;
  static constexpr int ABREAST = Buffer::ABREAST, STRIPS = Buffer::ROW_QUADS / ABREAST;
  static constexpr int AT_ONCE = THREADS / ABREAST, LOADS = max_of<1, DEPTH / AT_ONCE>;

  Vec<typename Walk::Spot, STRIPS> inner = vec_of<STRIPS>([&](int s) {
    const auto line = [&](int e) { return this->line(slot() + s * ABREAST * QUAD + e); };
    return Held<Walk>::spots(walk, line)[0];
  });
  u32 start = pinned(Buffer::start(slot() + first_k() % 8, first_k() / 8));

  DEVICE static u32 slot() { return threadIdx.x % ABREAST * QUAD; }
  DEVICE static u32 first_k() { return threadIdx.x / ABREAST % DEPTH; }
  DEVICE static bool left_over() { return AT_ONCE > DEPTH && threadIdx.x >= DEPTH * ABREAST; }

  DEVICE void copy(u8* buffer) {
    UNROLLED for (int i = 0; i < LOADS; ++i) {
      const Index own = k + Index(first_k()) + i * AT_ONCE;
      const auto outer = walk.outer(before(end, own));
      UNROLLED for (int s = 0; s < STRIPS; ++s) {
        Quad* to = Buffer::further(buffer, start, s * ABREAST * QUAD, i * AT_ONCE / 8);
        start_copy<Walk::REREADS>(to, walk.address(outer, inner[s]), (k < end) & !left_over(),
                                  (own < end) & walk.has(outer, inner[s]));
      }
    }
    k += DEPTH;
  }

  DEVICE void fetch() {}
  DEVICE void publish(u8*) const {}
};

template <class Walk, int LINES, class AFactor = typename Walk::Operand>
using Loader = Conditional<
    !AFactor::ACROSS, LineLoader<Walk, LINES>,
    Conditional<is_copied<AFactor>, CrossLoader<Walk, LINES>, TransposingLoader<Walk, LINES>>>;
