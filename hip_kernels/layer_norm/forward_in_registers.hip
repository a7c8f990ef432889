// Layer and RMS norm forward (formula in forward.h), for rows that fit in registers.
//
// A team of threads holds each row. If it KEEPS_PARAMETERS, it takes several rows in turn, and
// loads scale and shift only once. Reads x once and writes y once.
#include "layer_norm/forward.h"
#include "reductions/norm/held_statistics.h"

struct Args : Forward {
  Rows rows;
};

// `largest` is this thread's largest result.
DEVICE Real inverse_row_scale(const Args& a, Team<LANES>& team, const HeldRow& row, Real largest) {
  const Real scale = a.scale_for(team.reduce(largest, Largest{}));
  if (row.leads()) a.row_scale.set(row.index, scale);
  return 1 / scale;
}

// For the rare row that must be read from memory again: see with_statistics.
DEVICE void finish_from_memory(const Args& a, Team<LANES>& team, const HeldRow& row,
                               const Statistics& statistics) {
  RowSummary summary{statistics};
  if constexpr (DYNAMIC) {
    Real largest = 0;
    row.loop([&](At at) {
      const Real own = a.largest_in(at, a.load_input<VEC>(at), a.load_parameters(at), statistics);
      largest = math::larger(largest, own);
    });
    summary.inverse_scale = inverse_row_scale(a, team, row, largest);
  }
  row.loop([&](At at) {
    a.write_result<CACHED>(at, a.load_input<VEC>(at), a.load_parameters(at), summary);
  });
  if (row.leads()) a.save(row.index, statistics);
}

KERNEL normalize_rows(const Args a) {
  Team<LANES> team;
  Vec<Parameters, PACKS> kept{};
  UNROLLED for (int k = 0; k < KEEPS_PARAMETERS * PACKS; ++k) {
    HeldRow(a.rows, 0).fetch(k, [&](At at) { kept[k] = a.load_parameters(at); });
  }
  for_each_row(a.rows, [&](const HeldRow& row) {
    const Held<X> own = row.load(a.x);
    const Held<Residual> residual = row.load(a.residual);
    const auto sample = load_sample(a, row);

    // The parameters load AHEAD packs before they are needed, the first ones along with x.
    Vec<Parameters, PACKS> parameters = kept;
    const auto fetch = [&](int k) {
      if (KEEPS_PARAMETERS || k >= PACKS) return;
      row.fetch(k, [&](At at) { parameters[k] = a.load_parameters(at); });
    };
    UNROLLED for (int k = 0; k < AHEAD; ++k) fetch(k);
    issue_loads();
    Held<Input> x = vec_of<PACKS>([&](int k) { return a.input<VEC>(own[k], residual[k]); });

    const auto finish_held = [&](const Statistics& statistics) {
      RowSummary summary{statistics};
      if constexpr (DYNAMIC) {
        Real largest = 0;
        row.each([&](int k, At at) {
          const Parameters here = k < AHEAD ? parameters[k] : a.load_parameters(at);
          largest = math::larger(largest, a.largest_in(at, x[k], here, statistics));
        });
        summary.inverse_scale = inverse_row_scale(a, team, row, largest);
      }
      row.each([&](int k, At at) {
        fetch(k + AHEAD);
        issue_loads();
        a.write_result<CACHED>(at, x[k], parameters[k], summary);
      });
      if (row.leads()) a.save(row.index, statistics);
    };

    if constexpr (GLOBAL_STATISTICS) {
      finish_held(row.exists() ? a.given_statistics(row.index) : Statistics{});
    } else {
      with_statistics(a, team, row, x, sample, finish_held, [&](const Statistics& statistics) {
        finish_from_memory(a, team, row, statistics);
      });
    }
  });
}
