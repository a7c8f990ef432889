// Reorder (formula in reorder.h) where x and y are contiguous along different axes.
//
// The axes make a matrix whose columns are contiguous in x and whose rows are contiguous in y. A
// block reads a tile down its columns into shared memory and writes it out along its rows, so both
// sides coalesce. If a side is RAGGED, or no whole number of packs, the other axes count slabs,
// which are matrices of their own. Reads x once and writes y once.
#include "maps/ragged.h"
#include "maps/reorder.h"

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

struct alignas(16) Tile {
  Element cells[TILE_COLUMNS * TILE_ROWS];

  // Stored column by column. A wave reads one row from many columns, which would all be in one
  // bank; exchanging runs of rows, differently in each pack of columns, spreads them out.
  DEVICE Element& at(u32 row, u32 column) {
    constexpr int SPREAD = TILE_ROWS * WRITE_VEC / TILE_COLUMNS;
    constexpr int RUN = SPREAD > READ_VEC ? SPREAD : READ_VEC;
    return cells[column * TILE_ROWS + (row ^ (column / WRITE_VEC * RUN % TILE_ROWS))];
  }
};

DEVICE void read_tile(const Args& a, Index slab, Index top, Index left, Tile& tile) {
  constexpr int LANES = TILE_ROWS / READ_VEC, STEP = THREADS / LANES, UNROLL = TILE_COLUMNS / STEP;
  using Piece = Pack<Element, READ_VEC>;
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
    *reinterpret_cast<Piece*>(&tile.at(row, first + k * STEP)) =
        moved_forward<READS_RAGGED>(packs[k], top + row, a.rows);
  }
}

DEVICE void write_tile(const Args& a, Index slab, Index top, Index left, Tile& tile) {
  constexpr int LANES = TILE_COLUMNS / WRITE_VEC, STEP = THREADS / LANES;
  const int column = threadIdx.x % LANES * WRITE_VEC;
  if (left + column >= a.columns) return;

  UNROLLED for (int k = 0; k < TILE_ROWS / STEP; ++k) {
    const int row = threadIdx.x / LANES + k * STEP;
    if (top + row < a.rows) {
      const auto items = vec_of<WRITE_VEC>([&](int i) { return tile.at(row, column + i); });
      const At whole = {slab * a.rows + top + row, left + column};
      const At at =
          within<WRITE_VEC>(a.bounds, cut_off<WRITE_VEC, WRITES_RAGGED>(whole, a.columns));
      a.write_result<WRITE_VEC>(at, pack_of(items));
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
    const Index left = (a.down_first ? slow : fast) * TILE_COLUMNS;
    read_tile(a, slab, top, left, tile);
    __syncthreads();
    write_tile(a, slab, top, left, tile);
    __syncthreads();  // before the next tile overwrites this one
  }
}
