// A product in tiles (tile_loop.h): y = output(sum over k of rows[row][k] * columns[column][k]).
//
// A block takes one tile at a time. Tiles are numbered down bands of BAND tiles' rows, so that
// those under way share their lines in the caches. Each line is read once for each tile that it
// crosses.
#include "tiles/tile_loop.h"

struct Args {
  Product product;
  Output output;
  Index row_tiles;
  Divisor band_tiles;
};

KERNEL multiply_tiles(const Args a) {
  const Product& product = a.product;
  TileMemory& memory = planned_shared_memory<TileMemory>();
  NO_UNROLL for (Index number = blockIdx.x; number < product.all_tiles; number += gridDim.x) {
    const Task task = Task::of(product, number);
    const Index band = a.band_tiles.divide(task.tile), left = a.row_tiles - band * BAND;
    const Unsigned<sizeof(Index)> within = task.tile - band * a.band_tiles.value;
    const u32 height = left < BAND ? left : BAND;
    const Index row = (band * BAND + within % height) * TILE_ROWS;
    const Index column = within / height * TILE_COLUMNS;

    if (number != blockIdx.x) shared_memory_barrier();
    TileSums sums{product, task.batch, row + Index(wave_row()), column + Index(wave_column())};
    if (task.begin < task.end) {
      sum_tile(sums, memory, MatrixWalk<Rows>{product.rows, task.batch},
               MatrixWalk<Columns>{product.columns, task.batch}, task);
    }
    const auto place = [&](Index r, Index c) {
      return Cell{{task.result * product.rows.lines + r, c}};
    };
    const auto again = [&](Index r, Index c) { return sum_of_terms(product, task, r, c); };
    each_results(sums, memory, task, only_if<SHIFTS_FLOATS>(again),
                 [&](const Results& results) { results.store(a.output, place); });
  }
}
