// Layer and RMS norm forward (formula in forward.h), for rows that fit in registers.
//
// A team of threads holds each row. Reads x once and writes y once.
#include "layer_norm/forward.h"
#include "norm/held_statistics.h"

struct Args : Forward {
  Rows rows;
};

KERNEL normalize_rows(const Args a) {
  Team<LANES> team;
  for_each_row(a.rows, [&](const HeldRow& row) {
    Held<X> x = row.load(a.x);
    const Held<Residual> residual = row.load(a.residual);
    const Sample sample = load_sample(row, [&](At at) { return a.load_input<PIECE>(at); });

    // The parameters load AHEAD packs before they are needed, the first ones along with x.
    Vec<Parameters, PACKS> parameters{};
    const auto fetch = [&](int k) {
      if (k < PACKS && row.has(k)) parameters[k] = a.load_parameters(row.at(k));
    };
    UNROLL for (int k = 0; k < AHEAD; ++k) fetch(k);
    UNROLL for (int k = 0; k < PACKS; ++k) x[k] = a.input<VEC>(x[k], residual[k]);

    RowSummary summary{};
    if constexpr (!GLOBAL_STATISTICS) {
      summary.statistics = held_statistics(team, row, x, sample, a.population);
    } else if (row.exists()) {
      summary.statistics = a.given_statistics(row.index);
    }

    if constexpr (DYNAMIC) {
      Real largest = 0;
      row.each([&](int k, At at) {
        const Parameters own = k < AHEAD ? parameters[k] : a.load_parameters(at);
        largest = math::larger(largest, a.largest_in(at, x[k], own, summary.statistics));
      });
      const Real scale = a.scale_for(team.reduce(largest, Largest{}));
      summary.inverse_scale = 1 / scale;
      if (row.leads()) a.row_scale.set(row.index, scale);
    }

    row.each([&](int k, At at) {
      fetch(k + AHEAD);
      a.write_result<CACHED>(at, x[k], parameters[k], summary);
    });
    if (row.leads()) a.save(row.index, summary.statistics);
  });
}
