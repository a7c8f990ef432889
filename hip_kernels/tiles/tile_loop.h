// The tile loop: a block sums a tile of TILE_ROWS by TILE_COLUMNS over k, and stores it.
//
// Both factors pass through STAGES buffers of shared memory, with one barrier for each DEPTH values
// of k. The waves divide the tile in a grid. Results go through shared memory too, so that each wave
// stores whole runs of a row, whatever the step's lane layout.
#pragma once
#include "tiles/accumulator.h"
#include "tiles/loaders.h"
#include "tiles/output.h"

constexpr int WAVES = THREADS / WAVE;
constexpr int WAVE_ROWS = TILE_ROWS * COLUMN_WAVES / WAVES, WAVE_COLUMNS = TILE_COLUMNS / COLUMN_WAVES;
using TileSums = Accumulator<WAVE_ROWS / 16, WAVE_COLUMNS / 16>;

union TileMemory {
  Quad stages[STAGES][(TILE_ROWS + TILE_COLUMNS) * LINE_QUADS];
  Slice<WAVE_COLUMNS> slices[WAVES];
};
static_assert(sizeof(TileMemory) == SHARED_BYTES, "the plan has another size of shared memory");

DEVICE u32 wave_row() { return threadIdx.x / WAVE / COLUMN_WAVES * WAVE_ROWS; }
DEVICE u32 wave_column() { return threadIdx.x / WAVE % COLUMN_WAVES * WAVE_COLUMNS; }

// A wave's operands for one step.
struct Fragments {
  TileSums::RowFragments rows;
  TileSums::ColumnFragments columns;

  DEVICE static Fragments read(const Quad* stage, int step) {
    return {read<true, WAVE_ROWS>(stage + wave_row() * LINE_QUADS, step),
            read<false, WAVE_COLUMNS>(stage + (TILE_ROWS + wave_column()) * LINE_QUADS, step)};
  }

  template <bool OF_ROWS, int LINES>
  DEVICE static Vec<Conditional<OF_ROWS, RowFragment, ColumnFragment>, LINES / 16> read(
      const Quad* lines, int step) {
    return vec_of<LINES / 16>([&](int i) {
      return read_fragment<OF_ROWS>(threadIdx.x % WAVE, [&](u32 line, u32 quad) {
        return lines + swizzled(line, step * STEP_QUADS + quad) + 16 * i * LINE_QUADS;
      });
    });
  }
};

// A loader that COPIES runs STAGES buffers ahead. Any other holds the one after next in registers.
template <class RowLoader, class ColumnLoader>
struct Pipeline {
  TileMemory& memory;
  RowLoader rows;
  ColumnLoader columns;
  u32 current = 0;

  DEVICE const Quad* stage() const { return memory.stages[current]; }

  DEVICE void start() {
    UNROLLED for (int s = 0; s < STAGES; ++s) {
      fetch(s, RowLoader::COPIES || s == 0, ColumnLoader::COPIES || s == 0);
    }
    publish(0);
    wait_for_copies<STAGES - 1>();
    shared_memory_barrier();
    if (!RowLoader::COPIES) rows.fetch(nullptr);
    if (!ColumnLoader::COPIES) columns.fetch(nullptr);
  }

  // Once the wave has read all of the current buffer.
  DEVICE void advance() {
    const u32 spent = current;
    current = current == STAGES - 1 ? 0 : current + 1;
    publish(current);
    wait_for_copies<STAGES - 2>();
    shared_memory_barrier();
    fetch(spent, true, true);
  }

  DEVICE void fetch(u32 s, bool of_rows, bool of_columns) {
    if (of_rows) rows.fetch(memory.stages[s]);
    if (of_columns) columns.fetch(memory.stages[s] + TILE_ROWS * LINE_QUADS);
    end_group_of_copies();
    issue_loads();
  }

  DEVICE void publish(u32 s) {
    issue_loads();  // or the wait for the last fetch rises above the steps that are to hide it
    rows.publish(memory.stages[s]);
    columns.publish(memory.stages[s] + TILE_ROWS * LINE_QUADS);
  }
};

template <class APipeline>
DEVICE void sum_tile(TileSums& sums, APipeline pipeline, const Task& task) {
  constexpr int STEPS = LINE_QUADS / STEP_QUADS;
  const Divisor& group = sums.product.group;
  pipeline.start();
  Fragments next = Fragments::read(pipeline.stage(), 0);
  Index opened = task.begin;
  NO_UNROLL for (Index k = task.begin; k < task.end; k += DEPTH) {
    UNROLLED for (int step = 0; step < STEPS; ++step) {
      const Fragments now = READS_AHEAD ? next : Fragments::read(pipeline.stage(), step);
      if (step == STEPS - 1) pipeline.advance();
      if (READS_AHEAD) next = Fragments::read(pipeline.stage(), (step + 1) % STEPS);
      sums.add(now.rows, now.columns);
    }
    if constexpr (GROUPED) {
      const Index reached = k + DEPTH < task.end ? k + DEPTH : task.end;
      if (reached == task.end || group.divide(reached) * group.value == reached) {
        sums.close_group(sums.of_columns(opened), reached - opened);
        opened = reached;
      }
    }
  }
}

// A lane takes packs of VEC adjacent columns, UNROLL at a time.
DEVICE void store_tile(TileSums& sums, const Output& output, const Task& task,
                       Slice<WAVE_COLUMNS>& slice) {
  constexpr int ROW_PACKS = WAVE_COLUMNS / VEC, PACKS = max_of<1, 16 * ROW_PACKS / WAVE>;
  constexpr int UNROLL = min_of<PACKS, 4>;
  const Index rows = sums.product.rows.lines, columns = sums.product.columns.lines;
  const TileSums::OfColumns of_columns = sums.of_columns(0);
  NO_UNROLL for (int i = 0; i < WAVE_ROWS / 16 && sums.first_row < rows; ++i) {
    const Index first_row = sums.first_row;
    wave_barrier();
    sums.take_rows(slice, of_columns, task.end - task.begin);
    wave_barrier();
    NO_UNROLL for (int first = 0; first < PACKS; first += UNROLL) {
      Vec<At, UNROLL> at;
      Vec<bool, UNROLL> inside;
      // All results come before any store: the epilogue may load, and no load can pass a store.
      const auto results = vec_of<UNROLL>([&](int u) {
        const u32 pack = (first + u) * WAVE + threadIdx.x % WAVE;
        const u32 r = pack / ROW_PACKS, c = pack % ROW_PACKS * VEC;
        const Index row = first_row + r, column = sums.first_column + c;
        inside[u] = r < 16 && row < rows && column < columns;
        at[u] = {task.result * rows + before(rows, row), column < columns ? column : 0};
        const auto values = *reinterpret_cast<const Pack<Real, VEC>*>(&slice.values[r % 16][c]);
        return output.result(at[u], unpack(values));
      });
      UNROLLED for (int u = 0; u < UNROLL; ++u) {
        if (inside[u]) output.y.store(at[u], results[u]);
      }
    }
  }
}
