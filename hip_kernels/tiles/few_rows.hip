// A product (formula in product.hip) of at most 16 rows, whose time is that of reading the columns.
//
// A block takes TILE_COLUMNS columns, and its waves divide k, in slabs of SLAB values. Both factors go
// from global memory straight to the matrix step: a lane loads its share of a slab of each of its
// lines. The waves' sums are then added in order. Reads the columns once, and the rows in each block.
#include "tiles/accumulator.h"
#include "tiles/output.h"

struct Args {
  Product product;
  Output output;
};

constexpr int WAVES = THREADS / WAVE, COLUMN_TILES = TILE_COLUMNS / 16;
constexpr int SHARE = SLAB / Step::SHARES;
constexpr int STEPS = SHARE * sizeof(Input) / sizeof(Line);
using SlabSums = Accumulator<1, COLUMN_TILES>;

// A lane's share of a slab of one line.
template <class AFactor>
DEVICE auto load_share(const AFactor& factor, Index line, Index slab) {
  const At at = {line, slab + Index(Step::share(threadIdx.x % WAVE)) * SHARE};
  if constexpr (AFactor::WHOLE_PACKS) return factor.template load<SHARE>(factor.values.offset(at));
  else return AFactor::stored(factor.values.template load<SHARE>(at));
}

template <class AFactor, class Share>
DEVICE Line for_step(const Share& share, int step) {
  const auto values = as_input<typename AFactor::Element, SHARE, AFactor::OFFSET>(share);
  return bit_cast<Vec<Line, STEPS>>(values)[step];
}

// Loads all of COUNT slabs, and then adds them.
template <int COUNT>
DEVICE void add_slabs(SlabSums& sums, Index k) {
  const u32 lane = threadIdx.x % WAVE;
  const Product& product = sums.product;
  const auto columns = vec_of<COLUMN_TILES * Step::COLUMNS>([&](int i) {
    const Index column = i / Step::COLUMNS * 16 + Step::column(lane, i % Step::COLUMNS);
    const Index line = product.columns.line(sums.batch, sums.first_column + column);
    return vec_of<COUNT>([&](int s) { return load_share(product.columns, line, k + s * SLAB); });
  });
  const auto quantizations = vec_of<COUNT>([&](int s) { return sums.of_columns(k + s * SLAB); });
  const auto rows = vec_of<Step::ROW_LINES>([&](int i) {
    const Index line = product.rows.line(sums.batch, Step::line(lane, i));
    return vec_of<COUNT>([&](int s) { return load_share(product.rows, line, k + s * SLAB); });
  });
  issue_loads();
  UNROLLED for (int s = 0; s < COUNT; ++s) {
    UNROLLED for (int step = 0; step < STEPS; ++step) {
      const auto row = [&](int i) { return for_step<Rows>(rows[i][s], step); };
      const auto tile = [&](int j) {
        return vec_of<Step::COLUMNS>(
            [&](int c) { return for_step<Columns>(columns[j * Step::COLUMNS + c][s], step); });
      };
      sums.add({{vec_of<Step::ROW_LINES>(row)}}, vec_of<COLUMN_TILES>(tile));
    }
    if constexpr (GROUPED) sums.close_group(quantizations[s], SLAB);
  }
}

KERNEL multiply_few_rows(const Args a) {
  const Product& product = a.product;
  auto& slices = planned_shared_memory<Vec<Slice<TILE_COLUMNS>, WAVES>>();
  static_assert(sizeof(slices) == SHARED_BYTES, "the plan has another size of shared memory");
  const Index wave = threadIdx.x / WAVE, rows = product.rows.lines;
  NO_UNROLL for (Index number = blockIdx.x; number < product.all_tiles; number += gridDim.x) {
    const Task task = Task::of(product, number);
    const Index first_column = task.tile * TILE_COLUMNS;
    SlabSums sums{product, task.batch, 0, first_column};
    constexpr int ROUND = UNROLL * SLAB;
    const Index tail = task.end - (task.end - task.begin) % (WAVES * ROUND);
    Index count = 0;
    NO_UNROLL for (Index k = task.begin + wave * ROUND; k < tail; k += WAVES * ROUND) {
      add_slabs<UNROLL>(sums, k);
      count += ROUND;
    }
    NO_UNROLL for (Index k = tail + wave * SLAB; k < task.end; k += WAVES * SLAB) {
      add_slabs<1>(sums, k);
      count += SLAB;
    }

    if (number != blockIdx.x) shared_memory_barrier();
    sums.take_rows(slices[wave], sums.of_columns(0), count);
    shared_memory_barrier();
    for (Index i = threadIdx.x; i < rows * TILE_COLUMNS; i += THREADS) {
      const Index r = i / TILE_COLUMNS, c = i % TILE_COLUMNS;
      const Real total = sum(vec_of<WAVES>([&](int w) { return slices[w].values[r][c]; }));
      const At at = {task.result * rows + r, first_column + c};
      if (at.inner < product.columns.lines) {
        a.output.y.store(at, a.output.result(at, Vec<Real, 1>{{total}}));
      }
    }
  }
}
