// Reorder (formula in reorder.h) where x and y are contiguous along different axes.
//
// The axes make a matrix whose columns are contiguous in x and whose rows are contiguous in y. A
// block reads a tile down its columns into shared memory and writes it out along its rows, so both
// sides coalesce. If a side is RAGGED, or no whole number of packs, the other axes count slabs,
// which are matrices of their own. Reads x once and writes y once.
#include "maps/ragged.h"

struct Args : Reorder {
  ReadBounds read_bounds;  // the same bounds, for the transposed positions at which x is read
  Index rows;
  Index columns;
  Index tiles;
  Index down_first;  // whether consecutive tiles go down the matrix rather than across
  Divisor line;      // tiles in that direction
  Divisor slab_tiles;
};

using Element = X::Element;

using Piece = Pack<Element, READ_VEC>;

// Stored column by column. A wave reads one row from many columns, which would all be in one bank;
// exchanging runs of rows, differently in each pack of columns, spreads them out.
struct alignas(16) Tile {
  static constexpr int WORD_BYTES = sizeof(Piece::Word);
  static constexpr int LEAST_RUN = max_of<WORD_BYTES / sizeof(Element), 1>;
  static constexpr int RUN = max_of<TILE_ROWS * WRITE_VEC / TILE_COLUMNS, LEAST_RUN>;

  Element cells[TILE_COLUMNS * TILE_ROWS];

  DEVICE static u32 exchange(u32 column) { return column / WRITE_VEC * RUN % TILE_ROWS; }
  DEVICE static u32 cell(u32 row, u32 column) {
    return column * TILE_ROWS + (row ^ exchange(column));
  }

  // Runs that are shorter than a piece change places in registers.
  DEVICE void put(u32 row, u32 column, Piece piece) {
    const u32 within = exchange(column) % READ_VEC;
    UNROLLED for (int run = RUN; run < READ_VEC; run *= 2) {
      const int words = run * sizeof(Element) / WORD_BYTES;
      piece = bit_cast<Piece>(vec_of<sizeof(Piece) / WORD_BYTES>([&](int i) {
        return math::pick(within & run, piece.words[i ^ words], piece.words[i]);
      }));
    }
    *reinterpret_cast<Piece*>(cells + cell(row ^ within, column)) = piece;
  }

  // A row's pack, from `shift` columns past the start of a whole one.
  DEVICE Pack<Element, WRITE_VEC> get(u32 row, u32 column, int shift) {
    const int rest = WRITE_VEC - shift;
    const Element* first = cells + (cell(row, column) + shift * TILE_ROWS);
    const Element* second = cells + (cell(row, column + WRITE_VEC) - rest * TILE_ROWS);
    return pack_of(
        vec_of<WRITE_VEC>([&](int i) { return (i < rest ? first : second)[i * TILE_ROWS]; }));
  }
};

DEVICE void read_tile(const Args& a, Index slab, Index top, Index left, Tile& tile) {
  constexpr int LANES = TILE_ROWS / READ_VEC, STEP = THREADS / LANES, UNROLL = TILE_COLUMNS / STEP;
  const int row = threadIdx.x % LANES * READ_VEC, first = threadIdx.x / LANES;
  if (top + row >= a.rows) return;

  const auto packs = vec_of<UNROLL>([&](int k) {
    const Index column = left + first + k * STEP;
    const Index readable = READS_RAGGED ? math::smaller(column, a.columns - 1) : column;
    const At whole =
        moved_back<READ_VEC, READS_RAGGED>({slab * a.columns + readable, top + row}, a.rows);
    const At at = within<READ_VEC>(a.read_bounds, whole);
    return READS_RAGGED || column < a.columns ? a.x.load<READ_VEC>(at) : Piece{};
  });
  finish_issuing_loads();
  UNROLLED for (int k = 0; k < UNROLL; ++k) {
    tile.put(row, first + k * STEP, moved_forward<READS_RAGGED>(packs[k], top + row, a.rows));
  }
}

DEVICE void write_tile(const Args& a, Index slab, Index top, Index left, Tile& tile) {
  constexpr int LANES = TILE_COLUMNS / WRITE_VEC, STEP = THREADS / LANES;
  const int column = threadIdx.x % LANES * WRITE_VEC;
  if (!OVERLAP && left + column >= a.columns) return;

  UNROLLED for (int k = 0; k < TILE_ROWS / STEP; ++k) {
    const int row = threadIdx.x / LANES + k * STEP;
    if (top + row >= a.rows) continue;
    const Index outer = slab * a.rows + top + row;
    if constexpr (OVERLAP) {
      write_aligned<WRITE_VEC>(a, {{outer, left}, TILE_COLUMNS - OVERLAP, a.columns}, column,
                               [&](int from, int shift) { return tile.get(row, from, shift); });
    } else {
      const At at = cut_off<WRITE_VEC, WRITES_RAGGED>({outer, left + column}, a.columns);
      a.write_result<WRITE_VEC>(within<WRITE_VEC>(a.bounds, at), tile.get(row, column, 0));
    }
  }
}

KERNEL transpose_tiles(const Args a) {
  Tile& tile = shared_memory<Tile>();
  for (Index index = blockIdx.x; index < a.tiles; index += gridDim.x) {
    constexpr bool SLABS = READS_RAGGED || WRITES_RAGGED;
    Index slab = SLABS ? index : 0, slow = SLABS ? take_digit(slab, a.slab_tiles) : index;
    const Index fast = take_digit(slow, a.line);
    const Index top = (a.down_first ? fast : slow) * TILE_ROWS;
    const Index left = (a.down_first ? slow : fast) * (TILE_COLUMNS - OVERLAP);
    read_tile(a, slab, top, left, tile);
    __syncthreads();
    write_tile(a, slab, top, left, tile);
    __syncthreads();  // before the next tile overwrites this one
  }
}
