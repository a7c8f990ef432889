// The tile loop: a block sums a tile of TILE_ROWS by TILE_COLUMNS over k, and stores it.
//
// Both factors pass through STAGES buffers of shared memory, with one barrier for each DEPTH values
// of k. The waves divide the tile in a grid. Results go through shared memory too, so that each
// wave stores whole runs of a row, whatever the step's lane layout.
#pragma once
#include "tiles/accumulator.h"
#include "tiles/loaders.h"
#include "tiles/output.h"

constexpr int WAVES = THREADS / WAVE;
constexpr int WAVE_ROWS = TILE_ROWS * COLUMN_WAVES / WAVES;
constexpr int WAVE_COLUMNS = TILE_COLUMNS / COLUMN_WAVES;
using TileSums = Accumulator<WAVE_ROWS / 16, WAVE_COLUMNS / 16>;

union TileMemory {
  u8 stages[STAGES][(TILE_ROWS + TILE_COLUMNS) * LINE_BYTES];
  Slice<WAVE_COLUMNS> slices[WAVES];
};
static_assert(sizeof(TileMemory) == SHARED_BYTES, "the plan has another size of shared memory");

DEVICE u32 wave_row() { return threadIdx.x / WAVE / COLUMN_WAVES * WAVE_ROWS; }
DEVICE u32 wave_column() { return threadIdx.x / WAVE % COLUMN_WAVES * WAVE_COLUMNS; }

// Where some sums belong. If they are not wanted, it is a place that may be read.
struct Cell {
  At at;
  bool inside = true;
};

// A wave's operands for one step.
struct Fragments {
  TileSums::RowFragments rows;
  TileSums::ColumnFragments columns;
};

// Reads a wave's LINES rows or columns, which start at line `first` of each buffer.
template <bool OF_ROWS, int LINES, class Buffer>
struct Reader {
  u32 start;

  DEVICE Reader(u32 first) {
    const Vec<u32, 2> place = first_read<OF_ROWS>(threadIdx.x % WAVE);
    start = pinned(Buffer::start(first + place[0], place[1]));
  }

  DEVICE auto operator()(u8* stage, int step) const {
    return vec_of<LINES / 16>([&](int i) {
      return read_fragment<OF_ROWS, Buffer::TRANSPOSED>([&](u32 lines, u32 quads) {
        return Buffer::further(stage, start, 16 * i + lines, step * STEP_QUADS + quads);
      });
    });
  }
};

// Copies go to the buffer that was read last. Registers hold what goes to the one read next.
template <class RowLoader, class ColumnLoader>
struct Pipeline {
  TileMemory& memory;
  RowLoader rows;
  ColumnLoader columns;
  Reader<true, WAVE_ROWS, typename RowLoader::Buffer> read_rows = wave_row();
  Reader<false, WAVE_COLUMNS, typename ColumnLoader::Buffer> read_columns = wave_column();
  u32 current = 0, spent = STAGES - 1;

  DEVICE u8* columns_in(u32 s) const { return memory.stages[s] + TILE_ROWS * LINE_BYTES; }
  DEVICE Fragments read(int step) const {
    return {read_rows(memory.stages[current], step), read_columns(columns_in(current), step)};
  }

  DEVICE void start() {
    fetch();
    UNROLLED for (int s = 0; s < STAGES - 1; ++s) copy(s);
    make_readable();
  }

  DEVICE void copy(u32 s) {
    rows.copy(memory.stages[s]);
    columns.copy(columns_in(s));
    end_group_of_copies();
  }

  DEVICE void fetch() {
    issue_loads();
    rows.fetch();
    columns.fetch();
    issue_loads();
    // Or some of the loads sink below a long run of multiply-adds, which then hides nothing.
    if constexpr (DELAYS_LOADS && same_type<Step, Fma> && !ASYNC_COPIES) wave_barrier();
  }

  // Once the wave has read all of the current buffer.
  DEVICE void advance() {
    spent = current;
    current = current == STAGES - 1 ? 0 : current + 1;
    make_readable();
  }

  DEVICE void make_readable() {
    issue_loads();  // or the wait for the last fetch rises above the steps that are to hide it
    rows.publish(memory.stages[current]);
    columns.publish(columns_in(current));
    wait_for_copies<STAGES - 2>();
    shared_memory_barrier();
  }
};

template <class RowWalk, class ColumnWalk>
DEVICE void sum_tile(TileSums& sums, TileMemory& memory, const RowWalk& rows,
                     const ColumnWalk& columns, const Task& task) {
  constexpr int STEPS = LINE_QUADS / STEP_QUADS;
  const Divisor& group = sums.product.group;
  Pipeline<Loader<RowWalk, TILE_ROWS>, Loader<ColumnWalk, TILE_COLUMNS>> pipeline{
      memory,
      {{rows, sums.first_row - Index(wave_row()), task.begin, task.end}},
      {{columns, sums.first_column - Index(wave_column()), task.begin, task.end}}};
  pipeline.start();
  Fragments next = pipeline.read(0);
  Index opened = task.begin;
  NO_UNROLL for (Index k = task.begin; k < task.end; k += DEPTH) {
    // Before the fetch, since AMD cannot wait for a load without waiting for all earlier ones.
    const TileSums::OfColumns of_columns = sums.of_columns(k);
    pipeline.fetch();
    UNROLLED for (int step = 0; step < STEPS; ++step) {
      const bool last = step == STEPS - 1;
      const Fragments now = READS_AHEAD ? next : pipeline.read(step);
      if (READS_AHEAD && last) pipeline.advance();
      if (READS_AHEAD) next = pipeline.read((step + 1) % STEPS);
      if (step == 0) pipeline.copy(pipeline.spent);
      sums.add(now.rows, now.columns);
      sums.settle_products();
    }
    if constexpr (GROUPED) {
      const Index reached = k + DEPTH < task.end ? k + DEPTH : task.end;
      if (reached == task.end || group.divide(reached) * group.value == reached) {
        sums.close_group(of_columns, reached - opened);
        opened = reached;
      }
    }
    if (!READS_AHEAD) pipeline.advance();
  }
  if (READS_AHEAD) shared_memory_barrier();  // its last reads come before the slices overwrite them
}

// Sixteen rows of a wave's results.
struct Results {
  const Product& product;
  const Slice<WAVE_COLUMNS>& slice;
  Index first_row, first_column;

  // A lane takes packs of VEC adjacent columns, UNROLL at a time. place(row, column) gives the Cell
  // of the result that a pack starts at.
  template <class Destination, class Place>
  DEVICE void store(const Destination& destination, Place place) const {
    constexpr int ROW_PACKS = WAVE_COLUMNS / VEC, PACKS = max_of<1, 16 * ROW_PACKS / WAVE>;
    constexpr int UNROLL = min_of<PACKS, VEC == 1 ? 8 : 4>;
    static_assert(UNROLL * WAVE % ROW_PACKS == 0, "a lane must keep to the same columns");
    const Index rows = product.rows.lines, columns = product.columns.lines;
    NO_UNROLL for (int first = 0; first < PACKS; first += UNROLL) {
      Vec<Cell, UNROLL> cells;
      // All results come before any store: the epilogue may load, and no load can pass a store.
      const auto results = vec_of<UNROLL>([&](int u) {
        const u32 pack = u * WAVE + threadIdx.x % WAVE;
        const u32 r = first * WAVE / ROW_PACKS + pack / ROW_PACKS, c = pack % ROW_PACKS * VEC;
        const Index row = first_row + r, column = first_column + c;
        cells[u] = place(before(rows, row), column < columns ? column : 0);
        cells[u].inside &= (r < 16) & (row < rows) & (column < columns);
        const auto values = *reinterpret_cast<const Pack<Real, VEC>*>(&slice.values[r % 16][c]);
        return destination.result(cells[u].at, unpack(values));
      });
      UNROLLED for (int u = 0; u < UNROLL; ++u) {
        if (cells[u].inside) destination.store(cells[u].at, results[u]);
      }
    }
  }
};

// Calls use(results) for each in turn. `sum_again` is as in Accumulator's take_rows.
template <class SumAgain, class Use>
DEVICE void each_results(TileSums& sums, TileMemory& memory, const Task& task, SumAgain sum_again,
                         Use use) {
  Slice<WAVE_COLUMNS>& slice = memory.slices[threadIdx.x / WAVE];
  const TileSums::OfColumns of_columns = sums.of_columns(0);
  NO_UNROLL for (int i = 0; i < WAVE_ROWS / 16 && sums.first_row < sums.product.rows.lines; ++i) {
    const Results results{sums.product, slice, sums.first_row, sums.first_column};
    wave_barrier();
    sums.take_rows(slice, of_columns, task.end - task.begin, sum_again);
    wave_barrier();
    use(results);
  }
}
