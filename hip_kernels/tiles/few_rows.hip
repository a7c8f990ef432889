// A product (formula in product.hip) of at most 16 rows, whose time is that of reading the columns.
//
// A block takes TILE_COLUMNS columns, and its waves divide k, in slabs of SLAB values. Both factors
// go from global memory straight to the matrix step: a lane loads its share of a slab of each of
// its lines. The waves' sums are then added in order. Reads the columns once, and the rows in each
// block.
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
  const auto element = [&](int i) { return factor.values.element(at, i); };
  if constexpr (AFactor::WHOLE_PACKS) return factor.template load<SHARE>(factor.values.offset(at));
  else return AFactor::stored(pack_of(vec_of<SHARE>(element)));
}

template <class AFactor, class Share>
DEVICE Line for_step(const Share& share, int step) {
  const auto values = as_input<typename AFactor::Element, SHARE, AFactor::OFFSET>(share);
  return bit_cast<Vec<Line, STEPS>>(values)[step];
}

// Adds rounds of COUNT slabs, in turns with the other waves, and gives how much of k that was. All
// of a round's loads are issued before any is used, and the other waves hide the wait.
template <int COUNT>
DEVICE Index add_rounds(SlabSums& sums, Index begin, Index end) {
  constexpr int ROUND = COUNT * SLAB;
  const u32 lane = threadIdx.x % WAVE;
  const Product& product = sums.product;
  Index count = 0;
  NO_UNROLL for (Index k = begin + Index(threadIdx.x / WAVE) * ROUND; k < end; k += WAVES * ROUND) {
    const auto shares = [&](const auto& factor, Index i) {
      const Index line = factor.line(sums.batch, i);
      return vec_of<COUNT>([&](int s) { return load_share(factor, line, k + s * SLAB); });
    };
    const auto columns = vec_of<COLUMN_TILES * Step::COLUMNS>([&](int i) {
      const Index column = i / Step::COLUMNS * 16 + Step::column(lane, i % Step::COLUMNS);
      return shares(product.columns, sums.first_column + column);
    });
    const auto rows =
        vec_of<Step::ROW_LINES>([&](int i) { return shares(product.rows, Step::line(lane, i)); });
    const auto of_columns = vec_of<COUNT>([&](int s) { return sums.of_columns(k + s * SLAB); });
    issue_loads();
    if (DELAYS_LOADS && !GROUPED) wave_barrier();  // a group's scales leave no registers for that
    count += ROUND;
    UNROLLED for (int s = 0; s < COUNT; ++s) {
      UNROLLED for (int step = 0; step < STEPS; ++step) {
        const auto row = [&](int i) { return for_step<Rows>(rows[i][s], step); };
        const auto tile = [&](int j) {
          return vec_of<Step::COLUMNS>(
              [&](int c) { return for_step<Columns>(columns[j * Step::COLUMNS + c][s], step); });
        };
        sums.add({{vec_of<Step::ROW_LINES>(row)}}, vec_of<COLUMN_TILES>(tile));
      }
      if constexpr (GROUPED) sums.close_group(of_columns[s], SLAB);
    }
  }
  return count;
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
    const Index tail = task.end - (task.end - task.begin) % (UNROLL * SLAB);
    Index count = add_rounds<UNROLL>(sums, task.begin, tail);
    if constexpr (UNROLL > 1) count += add_rounds<1>(sums, tail, task.end);

    if (number != blockIdx.x) shared_memory_barrier();
    sums.take_rows(slices[wave], sums.of_columns(0), count);
    shared_memory_barrier();
    for (Index i = threadIdx.x; i < rows * TILE_COLUMNS; i += THREADS) {
      const Index r = i / TILE_COLUMNS, c = i % TILE_COLUMNS;
      Real total = sum(vec_of<WAVES>([&](int w) { return slices[w].values[r][c]; }));
      const At at = {task.result * rows + r, first_column + c};
      if (at.inner < product.columns.lines) {
        if (SHIFTS_FLOATS && total != total) total = sum_of_terms(product, task, r, at.inner);
        a.output.store(at, a.output.result(at, Vec<Real, 1>{{total}}));
      }
    }
  }
}
