// Layer and RMS norm forward (formula in forward.h), for rows that fit in registers.
//
// A team of threads holds each row. Reads x once and writes y once.
#include "layer_norm/forward.h"
#include "norm/held_statistics.h"

struct Args : Forward {
  Index rows;
  Index width;
};

KERNEL normalize_rows(const Args a) {
  Team<LANES> team;
  for (Index tile = blockIdx.x; tile * TEAMS < a.rows; tile += gridDim.x) {
    const HeldRow row(tile, a.rows, a.width);
    Held<X> x = row.load(a.x);
    const Held<Residual> residual = row.load(a.residual);
    UNROLL for (int k = 0; k < PACKS; ++k) x[k] = a.input<VEC>(x[k], residual[k]);

    Statistics statistics{};
    if constexpr (GLOBAL_STATISTICS) {
      if (row.exists()) statistics = a.given_statistics(row.index);
    } else {
      const Real origin = row.exists() ? widen(a.load_input<1>({row.index, 0}))[0] : 0;
      statistics = held_statistics(team, row, x, origin, a.population);
    }

    Real scale = 1;
    if constexpr (DYNAMIC) {
      Real largest = 0;
      row.each([&](int k, At at) {
        largest = math::larger(largest, fold(a.magnitudes(at, x[k], statistics), Largest{}));
      });
      scale = a.scale_for(team.reduce(largest, Largest{}));
      if (row.leads()) a.row_scale.set(row.index, scale);
    }

    if (row.leads()) a.save(row.index, statistics);
    row.each([&](int k, At at) { a.write_result(at, x[k], statistics, scale); });
  }
}
