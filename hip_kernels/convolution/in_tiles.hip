// A convolution or its transpose (geometry.h), as a product for each group and phase:
//
//   y[position][filter] = output(sum over k of windows[position][k] * weights[filter][k])
//
// The tile loop stores along its columns, so those are the filters if y is CHANNELS_LAST, and else
// the positions. Tiles that read the same sources are numbered together. Each source is read once
// for each tap and each tile of filters, from the caches after the first.
#include "convolution/partial.h"
#include "convolution/windows.h"
#include "tiles/tile_loop.h"

struct Args {
  Product product;
  Output output;
  Partial partial;
  Unfolding unfolding;
  Filters filters;
  Divisor filter_tiles;
  Divisor groups;
  Index first_pixel;  // of y
  Index image_pixels;
};

template <bool FIRST, class A, class B>
DEVICE const auto& either(const A& first, const B& second) {
  if constexpr (FIRST) return first;
  else return second;
}

// Positions are y's pixels, in order, unless they are those of a phase or of a box.
DEVICE Cell cell_of(const Args& a, const Phase& phase, Index position, Index channel) {
  Index pixel = position;
  bool inside = true;
  if constexpr (PHASED || IN_BOXES) {
    pixel = a.first_pixel;
    UNROLLED for (int i = 0; i < RANK; ++i) {
      const Sweep& axis = a.unfolding.axes[i];
      const Index result = axis.result(take_digit(position, axis.positions), phase.numbers[i]);
      inside &= !PHASED || result < axis.results;
      pixel += result * axis.result_pitch;
    }
    pixel = inside ? pixel + position * a.image_pixels : 0;
  }
  return {{CHANNELS_LAST ? pixel : channel, CHANNELS_LAST ? channel : pixel}, inside};
}

KERNEL convolve_tiles(const Args a) {
  const Product& product = a.product;
  const auto& source = either<CHANNELS_LAST>(product.rows, product.columns);
  const auto& weights = either<CHANNELS_LAST>(product.columns, product.rows);
  TileMemory& memory = planned_shared_memory<TileMemory>();
  NO_UNROLL for (Index number = blockIdx.x; number < product.all_tiles; number += gridDim.x) {
    Task task = Task::of(product, number);
    const Index filter_tile = take_digit(task.tile, a.filter_tiles);
    const Phase phase(a.unfolding, task.tile);
    const Index group = take_digit(task.tile, a.groups);
    const Index row = either<CHANNELS_LAST>(task.tile, filter_tile) * TILE_ROWS;
    const Index column = either<CHANNELS_LAST>(filter_tile, task.tile) * TILE_COLUMNS;
    if constexpr (PHASED) {
      task.end = math::larger(task.begin, math::smaller(task.end, phase.depth()));
    }

    if (number != blockIdx.x) shared_memory_barrier();
    TileSums sums{product, group, row + Index(wave_row()), column + Index(wave_column())};
    const WindowWalk<Conditional<CHANNELS_LAST, Rows, Columns>> windows{{source, phase, group}};
    const FilterWalk<Conditional<CHANNELS_LAST, Columns, Rows>> filters{{weights, phase, group},
                                                                        a.filters};
    const auto& rows = either<CHANNELS_LAST>(windows, filters);
    const auto& columns = either<CHANNELS_LAST>(filters, windows);
    if (task.begin < task.end) sum_tile(sums, memory, rows, columns, task);
    const auto place = [&](Index r, Index c) {
      const Index filter = group * weights.lines + either<CHANNELS_LAST>(c, r);
      return cell_of(a, phase, either<CHANNELS_LAST>(r, c), filter);
    };
    const auto again = [&](Index r, Index c) {
      return sum_of_terms<SKIPS_OUTSIDE>(rows, columns, task, group, r, c);
    };
    constexpr bool DOUBTS_NAN = SHIFTS_FLOATS || (SKIPS_OUTSIDE && !is_integer<Input>);
    each_results(sums, memory, task, only_if<DOUBTS_NAN>(again), [&](const Results& results) {
      if (a.partial.rows) results.store(Part<>{a.partial, task.result}, place);
      else results.store(a.output, place);
    });
    if constexpr (!OVERSIZED) break;
  }
}
