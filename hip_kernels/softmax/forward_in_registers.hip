// Softmax forward (formula in forward.h), for rows that fit in registers.
//
// A team of threads holds each row, or one thread a pack of rows: see held.h. Reads x once and
// writes y once. If it KEEPS_POWERS there is one exponential for each element, and otherwise two.
#include "softmax/forward.h"
#include "softmax/held.h"

KERNEL softmax_rows(const Args a) {
  Team<LANES> team;
  for_each_row(a.rows, [&](const HeldRow& row) {
    if (LANES == 1 && !row.exists()) return;  // a team of one has no shuffles to join
    Held<X> x = hold(row, a.x);
    issue_loads();
    const auto top = held_totals<Largest>(team, row, [&](int k, At) { return widen(x[k]); });
    if constexpr (!KEEPS_POWERS) keep_packed(x);

    // Each power takes over the register of its x.
    auto powers = vec_of<PACKS>([&](int k) { return widen(x[k]); });
    const auto sums = held_totals<Add>(team, row, [&](int k, At at) {
      return own_part(at, powers[k] = a.powers(KEEPS_POWERS ? powers[k] : widen(x[k]), top));
    });
    if constexpr (!KEEPS_POWERS) keep_packed(x);

    const auto summaries = vec_of<SEGMENTS>([&](int i) { return a.summarize({top[i], sums[i]}); });
    const auto norms = vec_of<VEC>([&](int i) { return summaries[i].norm; });
    row.each([&](int k, At at) {
      if constexpr (KEEPS_POWERS) a.y.write(place(at), a.epilogue(place(at), powers[k] * norms));
      else a.write<CACHED>(place(at), x[k], summaries);
    });
  });
}
