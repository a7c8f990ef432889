// Layer and RMS norm backward (formulas in backward.h), for rows that fit in registers.
//
// A few blocks on each compute unit walk down the rows, a team to a row. A thread always has the
// same columns, so it sums their parameter gradients in registers; a second launch adds up the
// blocks. The next row loads during this one: under PREFETCH all at once, into spare registers, and
// otherwise pack by pack, as this row frees them. Reads x and dy once and writes dx once.
#include "layer_norm/few_rows.h"
#include "reductions/held_row.h"

struct Args : Backward {
  Rows rows;
  Index row_blocks;  // blocks that walk the rows. Any further ones run few_rows.h
};

using RowTeam = Team<LANES, true>;

struct RowData {
  Held<X> x;
  Held<Dy> dy;
  Held<AddToDx> addend;
  Real mean;
  Real spread;

  DEVICE void fetch_statistics(const Args& a, const HeldRow& row) {
    if constexpr (BRANCH_FREE_LOADS) {
      mean = a.mean.get(row.readable_index());
      spread = a.spread(row.readable_index());
    } else {
      mean = row.exists() ? a.mean.get(row.index) : 0;
      spread = row.exists() ? a.spread(row.index) : 0;
    }
  }

  DEVICE void fetch_pack(const Args& a, const HeldRow& row, int k) {
    row.fetch(k, [&](At at) {
      x[k] = a.x.load<VEC>(at);
      dy[k] = a.dy.load<VEC>(at);
      if constexpr (PREFETCH) addend[k] = a.add_to_dx.load<VEC>(at);
    });
  }

  DEVICE void fetch(const Args& a, const HeldRow& row) {
    UNROLLED for (int k = 0; k < PACKS; ++k) fetch_pack(a, row, k);
    fetch_statistics(a, row);
    issue_loads();
  }
};

// The limit on Shared, so that RESIDENT blocks fit on a compute unit. Team needs a little more.
constexpr int SHARED_BYTES = min_of<40 * 1024, UNIT_SHARED_BYTES / RESIDENT - 1024>;

// If registers are short, the scale is kept in shared memory: a load from the cache would queue
// behind the next row's loads.
constexpr bool STASHED = (!PREFETCH || (PAIRS_FLOATS && RESIDENT > 1)) && present<Scale> &&
                         sizeof(Held<Scale>) * THREADS <= SHARED_BYTES;

// The columns of a pack that are totalled at once.
constexpr int TOTALLED =
    sizeof(ColumnTable<LANES, ColumnSums, VEC>) <= SHARED_BYTES ? VEC : VEC / 2;

union Shared {
  PackOf<Scale, VEC> scale[STASHED ? PACKS : 1][STASHED ? THREADS : 1];
  ColumnTable<LANES, ColumnSums, TOTALLED> table;
  ColumnTable<LANES, ColumnSums, 1> narrow_table;
};

// Whether the main loop may leave rows out: see row_gradients.
constexpr bool LEAVES_ROWS = REMEASURES || (RESCALES && PARAMETER_GRADIENTS);

// Adds the terms of rows that were left out to the block's partial sums, a column at a time.
DEVICE void add_left_columns(const Args& a, const HeldRow& row, const Statistics& statistics,
                             bool left_out) {
  NO_UNROLL for (int n = 0; n < PACKS * VEC; ++n) {
    int first = n / VEC * LANES * VEC + n % VEC;
    settle(first);  // scalar registers would spill
    const At at{row.index, first + Index(threadIdx.x % LANES * VEC)};
    Vec<ColumnSums, 1> term{};
    if (left_out && row.exists() && at.inner < a.rows.width) {
      term[0] = ColumnSums::of(a.dy.read<1>(at)[0], statistics.normalize(a.x.read<1>(at)[0]));
    }
    shared_memory<Shared>().narrow_table.reduce(term, AddStored{}, [&](int lane, ColumnSums more) {
      const Index column = first + lane * VEC;
      if (column >= a.rows.width) return;
      ColumnSums& own = a.partial(blockIdx.x, column);
      own = AddStored{}(own, more);
      if (a.in_one_part()) a.save_stored(column, own);
    });
  }
}

// Does the work of the rows that the main loop left out. The bits of dx are those that the main
// loop would give, unless the row's sums are large.
DEVICE void row_from_memory(const Args& a, RowTeam& team, const HeldRow& row, bool left_out,
                            bool sums_columns) {
  const Statistics statistics = a.statistics(row.readable_index());
  ShrunkRowSums total{};
  if constexpr (!GLOBAL_STATISTICS) {
    RowSums own{};
    row.loop([&](At at) {
      const Vec<Real, VEC> h = statistics.normalize(a.x.read<VEC>(at));
      own.add(at, scaled(a.dy.read<VEC>(at), a.scale.load<VEC>(at)), h);
    });
    total = team.reduce(a.in_range(own, row, statistics), Add{});
  }
  const RowSummary summary = a.summarize(statistics, total);
  if (sums_columns) add_left_columns(a, row, summary.statistics, left_out);
  if (!left_out) return;
  row.loop([&](At at) {
    a.write_result<CACHED, true>(at, a.dy.read<VEC>(at), a.x.read<VEC>(at), a.scale.load<VEC>(at),
                                 a.add_to_dx.load<VEC>(at), summary, [](int, Real, Real) {});
  });
}

KERNEL row_gradients(const Args a) {
  const bool few_rows = gridDim.x > a.row_blocks;
  if (blockIdx.x >= a.row_blocks) {
    if (PARAMETER_GRADIENTS && few_rows) sum_few_rows(a, a.rows, blockIdx.x - a.row_blocks);
    return;
  }

  Shared& shared = shared_memory<Shared>();
  RowTeam team;
  Vec<Vec<ColumnSums, VEC>, PACKS> columns{};

  // Each of a few rows has a block, and so a compute unit, to itself: the block's tile moves back
  // to start at that row, and the rows end after it.
  const bool apart = TEAMS > 1 && few_rows;
  const Index back = apart ? blockIdx.x * (TEAMS - 1) : 0;
  const Rows rows{apart ? Index(blockIdx.x + 1) : a.rows.count, a.rows.width};

  const HeldRow first(rows, blockIdx.x, back);
  RowData data{};
  data.fetch(a, first);
  Held<Scale> held_scale = first.load(a.scale);
  if constexpr (STASHED) {
    UNROLLED for (int k = 0; k < PACKS; ++k) shared.scale[k][threadIdx.x] = held_scale[k];
  }
  const auto scale = [&](int k, At at) {
    if constexpr (STASHED) return shared.scale[k][threadIdx.x];
    else return PREFETCH ? held_scale[k] : a.scale.load<VEC>(at);
  };

  // Once a row's sums or terms are large, the team leaves out that row and all its later ones. The
  // last loop does them, when registers are free.
  Index left_from = rows.count;
  for (Index tile = blockIdx.x; tile * TEAMS - back < rows.count; tile += a.row_blocks) {
    const HeldRow row(rows, tile, back), next_row(rows, tile + a.row_blocks, back);
    RowData next{};
#ifdef ON_AMD
    // Computed before the loads, or clang may pair a value here with the next row's mean in a
    // packed instruction, and wait for that load.
    const Statistics statistics = a.statistics(data.mean, data.spread);
#endif
    if constexpr (PREFETCH) next.fetch(a, next_row);
#ifndef ON_AMD
    const Statistics statistics = a.statistics(data.mean, data.spread);
#endif

    // First pass: the sums along the row.
    RowSums total{};
    bool large_terms = false;
    row.each([&](int k, At at) {
      const Vec<Real, VEC> dy = widen(data.dy[k]);
      const Vec<Real, VEC> h = own_part(at, statistics.normalize(widen(data.x[k])));
      if constexpr (!GLOBAL_STATISTICS) total.sums.add(own_part(at, scaled(dy, scale(k, at))), h);
      large_terms |= has_large_term(own_part(at, dy), h);
    });
    if constexpr (!GLOBAL_STATISTICS || LEAVES_ROWS) {
      if (large_terms) total.sums.gh = math::top();  // which tells the whole team
      if (a.is_lost(data.spread)) {
        row.loop([&](At at) {
          total.add_squares(own_part(at, statistics.normalize(a.x.read<VEC>(at))));
        });
      }
      total = team.reduce(total, Add{});
      if (total.sums.is_large()) left_from = math::smaller(left_from, tile);
    }
    const RowSummary summary = a.summarize(statistics, total);

    // Second pass: dx, and the sums down the columns.
    keep_packed(data.x);
    keep_packed(data.dy);
    if constexpr (PREFETCH && !STASHED && present<Scale>) keep_packed(held_scale);
    if constexpr (!PREFETCH) data.fetch_statistics(a, next_row);
    if (!LEAVES_ROWS || tile < left_from) {
      row.each([&](int k, At at) {
        const auto addend = PREFETCH ? data.addend[k] : a.add_to_dx.load<VEC>(at);
        const auto add = [&](int i, Real dy, Real h) { columns[k][i].add_small(dy, h); };
        a.write_result<CACHED, false>(at, widen(data.dy[k]), widen(data.x[k]), scale(k, at), addend,
                                      summary, add);
        if constexpr (!PREFETCH) data.fetch_pack(a, next_row, k);
      });
    }
    if constexpr (PREFETCH) data = next;
    // A block's one row has uniform statistics. Clang would wait for them as soon as they are asked
    // for, to move them to scalar registers.
    if constexpr (TEAMS == 1 && present<Mean>) settle(data.mean);
    if constexpr (TEAMS == 1) settle(data.spread);
  }

  const bool sums_columns = PARAMETER_GRADIENTS && !few_rows;
  if (sums_columns) {
    UNROLLED for (int k = 0; k < PACKS; ++k) {
      UNROLLED for (int start = 0; start < VEC; start += TOTALLED) {
        const auto some = vec_of<TOTALLED>([&](int i) { return columns[k][start + i]; });
        shared.table.reduce(some, Add{}, [&](int offset, const ColumnSums& total) {
          const int skipped = offset / TOTALLED * (VEC - TOTALLED);
          const Index column =
              column_in_row<VEC>(k * LANES * VEC + start + skipped + offset, a.rows.width);
          if (column >= a.rows.width) return;
          a.partial(blockIdx.x, column) = total;
          if (a.in_one_part()) a.save_parameter_gradients(column, total);
        });
      }
    }
  }

  if constexpr (LEAVES_ROWS) {
    const Index start = Team<THREADS>{}.reduce(left_from, Smallest{}), end = rows.count;
    NO_UNROLL for (Index tile = start; tile < end && tile * TEAMS - back < end;
                   tile += a.row_blocks) {
      row_from_memory(a, team, HeldRow(rows, tile, back), tile >= left_from, sums_columns);
    }
  }
}

KERNEL finish_parameter_gradients(const Args a) { a.finish_columns(); }
