// Softmax backward (formula in backward.h), for rows that fit in registers.
//
// A team of threads holds each row, or one thread a pack of rows: see held.h. Reads dy and y once
// and writes dx once.
#include "softmax/backward.h"
#include "softmax/held.h"

KERNEL softmax_rows(const Args a) {
  Team<LANES> team;
  for_each_row(a.rows, [&](const HeldRow& row) {
    if (LANES == 1 && !row.exists()) return;  // a team of one has no shuffles to join
    Held<Dy> dy = hold(row, a.dy);
    Held<Y> y = hold(row, a.y);
    issue_loads();
    const auto terms = [&](int k, At at) { return a.terms(at, {dy[k], y[k]}); };
    const auto sums = held_totals<Args::Combine>(team, row, terms);
    keep_packed(dy);
    keep_packed(y);
    row.each([&](int k, At at) { a.write<CACHED>(place(at), {dy[k], y[k]}, sums); });
  });
}
