// The gradient of a convolution's weights, as a product for each group. Its k is the positions:
//
//   dweights[filter][tap, channel] = sum over positions of dy[position][filter] *
//                                                          windows[position][tap, channel]
//
// Both factors lie across k. There are few tiles, so blocks divide k. Each part of it is read once
// for each tile, by blocks that are numbered together.
#include "convolution/partial.h"
#include "convolution/windows.h"
#include "tiles/tile_loop.h"

// The factors may have more lines than these, which fill their packs.
struct Args {
  Product product;
  Output output;
  Partial partial;
  Unfolding unfolding;
  Divisor column_tiles;
  Index filters;   // of a group
  Index channels;  // of a filter
  Index adds;      // whether this box follows another
};

KERNEL correlate_tiles(const Args a) {
  const Product& product = a.product;
  TileMemory& memory = planned_shared_memory<TileMemory>();
  NO_UNROLL for (Index number = blockIdx.x; number < product.all_tiles; number += gridDim.x) {
    Task task = Task::of(product, number);
    const Index column = take_digit(task.tile, a.column_tiles) * TILE_COLUMNS;
    const Index row = task.tile * TILE_ROWS, group = task.batch;

    if (number != blockIdx.x) shared_memory_barrier();
    TileSums sums{product, group, row + Index(wave_row()), column + Index(wave_column())};
    if (task.begin < task.end) {
      const Phase phase(a.unfolding, task.tile);
      sum_tile(sums, memory, MatrixWalk<Rows>{product.rows, group},
               WindowWalk<Columns>{{product.columns, phase, group}}, task);
    }
    const auto place = [&](Index filter, Index tap) {
      const Index channel = take_digit(tap, a.unfolding.channels);
      const bool inside = filter < a.filters && channel < a.channels;
      const At at = {group * a.filters + filter, tap * a.channels + channel};
      return Cell{{inside ? at.outer : 0, inside ? at.inner : 0}, inside};
    };
    const Index part = product.batches.divide(task.result);
    each_results(sums, memory, task, Absent{}, [&](const Results& results) {
      if (IN_BOXES && a.adds) results.store(Part<true>{a.partial, part}, place);
      else if (a.partial.rows) results.store(Part<>{a.partial, part}, place);
      else results.store(a.output, place);
    });
    if constexpr (!OVERSIZED) break;
  }
}
