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
    const Held<X> x = row.load(a.x);

    Statistics statistics{};
    if constexpr (GLOBAL_STATISTICS) {
      if (row.exists()) statistics = a.given_statistics(row.index);
    } else {
      const Real origin = row.exists() ? a.x.read<1>({row.index, 0})[0] : 0;
      statistics = held_statistics(team, row, x, origin, a.population);
    }

    if (row.leads()) a.save(row.index, statistics);
    row.each([&](int k, At at) { a.write_result(at, x[k], statistics); });
  }
}
