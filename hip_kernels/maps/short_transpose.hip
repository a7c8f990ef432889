// Reorder (formula in reorder.h) that exchanges a short axis with a long one, such as an image's 3
// channels or its 7 by 7 pixels.
//
// On one side the short axis is the fastest, and its runs are too short or too odd for vectors. But
// they follow one another, so all of the short axis by a span of the long one is one flat run
// there: a tile, which lies in shared memory in that order. On the other side the tile has a row
// for each index of the short axis. Reads x once and writes y once.
#include "maps/ragged.h"

struct Args : Reorder {
  Index depth;   // of the short axis
  Index length;  // of the long one
  Index tiles;
  Index span_bits;
  Divisor tiles_along;

  DEVICE int step() const { return (1 << span_bits) - OVERLAP; }
};

using Element = X::Element;

// A word is skipped after every 128 bytes, so that steps of any length spread over the banks.
struct Cells {
  using FlatPack = Pack<Element, FLAT_VEC>;
  static constexpr int SIZE = sizeof(Element), LINE = 128 / SIZE, SKIP = max_of<1, 4 / SIZE>;
  static constexpr int WORD = min_of<FLAT_VEC, SKIP>;  // elements that move together
  using Word = Pack<Element, WORD>;

  alignas(8) Element items[TILE / LINE * (LINE + SKIP)];

  DEVICE Element& operator[](u32 cell) { return items[cell + cell / LINE * SKIP]; }
  DEVICE Word* words_at(u32 cell) { return reinterpret_cast<Word*>(&(*this)[cell]); }

  DEVICE void store(u32 cell, const FlatPack& pack) {
    const auto words = bit_cast<Vec<Word, FLAT_VEC / WORD>>(pack);
    UNROLLED for (int i = 0; i < FLAT_VEC / WORD; ++i) words_at(cell)[i] = words[i];
  }
  DEVICE FlatPack load(u32 cell) {
    return bit_cast<FlatPack>(vec_of<FLAT_VEC / WORD>([&](int i) { return words_at(cell)[i]; }));
  }
  template <int N>
  DEVICE Pack<Element, N> load_from_any(u32 cell) {
    if constexpr (SKIP == 1 || N < SKIP) {
      return pack_of(vec_of<N>([&](int i) { return (*this)[cell + i]; }));
    } else {
      const u32 skew = cell % WORD;
      const auto word = [&](int i) { return words_at(cell - skew + i * WORD)->words[0]; };
      const auto across = [&](int i) { return word_across(word(i), word(i + 1), skew * SIZE); };
      return bit_cast<Pack<Element, N>>(vec_of<N / WORD>(across));
    }
  }
};

struct Tile {
  Index slab;  // counts through all the other axes
  Index start;
  Index span;

  // This thread's k-th pack of the flat run: its place in the array, and its first cell.
  DEVICE static int flat_cell(int k) { return (threadIdx.x + k * THREADS) * FLAT_VEC; }
  DEVICE bool has_flat(const Args& a, int k) const { return flat_cell(k) < span * a.depth; }
  DEVICE At flat_at(const Args& a, int k) const { return {slab, start * a.depth + flat_cell(k)}; }

  // Its k-th pack of the rows: its place in the tile, and in the array.
  DEVICE static At row_cell(const Args& a, int k) {
    const int index = (threadIdx.x + k * THREADS) * ROW_VEC;
    return {index >> a.span_bits, index & ((1 << a.span_bits) - 1)};
  }
  DEVICE bool has_row(const Args& a, At cell) const {
    return cell.outer < a.depth && cell.inner < span;
  }
  DEVICE At row_at(const Args& a, At cell) const {
    return {slab * a.depth + cell.outer, start + cell.inner};
  }
};

constexpr int FLAT_UNROLL = TILE / (THREADS * FLAT_VEC), ROW_UNROLL = TILE / (THREADS * ROW_VEC);

DEVICE void flat_to_rows(const Args& a, const Tile& tile, Cells& cells) {
  const Index end = a.length * a.depth;
  Vec<Cells::FlatPack, FLAT_UNROLL> packs{};
  UNROLLED for (int k = 0; k < FLAT_UNROLL; ++k) {
    At at = tile.flat_at(a, k);
    if (READS_RAGGED && !tile.has_flat(a, k)) at.inner = tile.start * a.depth;
    if (READS_RAGGED || tile.has_flat(a, k)) {
      packs[k] = a.x.load<FLAT_VEC>(moved_back<FLAT_VEC, READS_RAGGED>(at, end));
    }
  }
  UNROLLED for (int k = 0; k < FLAT_UNROLL; ++k) {
    const Index first = tile.flat_at(a, k).inner;
    cells.store(tile.flat_cell(k), moved_forward<READS_RAGGED>(packs[k], first, end));
  }
  __syncthreads();
  UNROLLED for (int k = 0; k < ROW_UNROLL; ++k) {
    const At cell = tile.row_cell(a, k);
    const auto get = [&](int from, int shift) {
      const u32 first = (from + shift) * a.depth + cell.outer;
      return pack_of(vec_of<ROW_VEC>([&](int i) { return cells[first + i * a.depth]; }));
    };
    if constexpr (OVERLAP) {
      const Stretch row{tile.row_at(a, {cell.outer, 0}), a.step(), a.length};
      if (cell.outer < a.depth) write_aligned<ROW_VEC>(a, row, cell.inner, get);
    } else if (tile.has_row(a, cell)) {
      const At at = cut_off<ROW_VEC, WRITES_RAGGED>(tile.row_at(a, cell), a.length);
      a.write_result<ROW_VEC>(at, get(cell.inner, 0));
    }
  }
}

DEVICE void rows_to_flat(const Args& a, const Tile& tile, Cells& cells) {
  Vec<Pack<Element, ROW_VEC>, ROW_UNROLL> packs{};
  UNROLLED for (int k = 0; k < ROW_UNROLL; ++k) {
    const At cell = tile.row_cell(a, k);
    if (READS_RAGGED || tile.has_row(a, cell)) {
      const At at = tile.row_at(a, tile.has_row(a, cell) ? cell : At{});
      packs[k] = a.x.load<ROW_VEC>(moved_back<ROW_VEC, READS_RAGGED>(at, a.length));
    }
  }
  UNROLLED for (int k = 0; k < ROW_UNROLL; ++k) {
    const At cell = tile.row_cell(a, k);
    if (!tile.has_row(a, cell)) continue;
    const u32 first = cell.inner * a.depth + cell.outer;
    const auto items =
        unpack(moved_forward<READS_RAGGED>(packs[k], tile.start + cell.inner, a.length));
    UNROLLED for (int i = 0; i < ROW_VEC; ++i) cells[first + i * a.depth] = items[i];
  }
  __syncthreads();
  UNROLLED for (int k = 0; k < FLAT_UNROLL; ++k) {
    if constexpr (OVERLAP) {
      const int step = a.step() * a.depth;
      const Stretch flat{{tile.slab, tile.start * a.depth}, step, a.length * a.depth};
      const auto get = [&](int at, int shift) { return cells.load_from_any<FLAT_VEC>(at + shift); };
      write_aligned<FLAT_VEC>(a, flat, tile.flat_cell(k), get);
    } else if (tile.has_flat(a, k)) {
      const At at = cut_off<FLAT_VEC, WRITES_RAGGED>(tile.flat_at(a, k), a.length * a.depth);
      a.write_result<FLAT_VEC>(at, cells.load(tile.flat_cell(k)));
    }
  }
}

KERNEL transpose_short(const Args a) {
  Cells& cells = shared_memory<Cells>();
  for (Index index = blockIdx.x; index < a.tiles; index += gridDim.x) {
    const Index slab = a.tiles_along.divide(index), most = Index(1) << a.span_bits;
    const Index start = (index - slab * a.tiles_along.value) * a.step();
    const Tile tile{slab, start, a.length - start < most ? a.length - start : most};
    if constexpr (FLAT_SOURCE) flat_to_rows(a, tile, cells);
    else rows_to_flat(a, tile, cells);
    __syncthreads();  // before the next tile overwrites this one
  }
}
