// Batch norm backward (formulas in backward.h), for channels-first data whose channels fit in
// registers.
//
// A team of threads holds each channel. Reads x and dy once and writes dx once.
#include "batch_norm/backward.h"
#include "common/row_tiles.h"

struct Args : Backward {
  Rows rows;  // a channel is a row
};

KERNEL channel_gradients(const Args a) {
  Team<LANES> team;
  for_each_row(a.rows, [&](const HeldRow& row) {
    Vec<Inputs, PACKS> held{};
    UNROLL for (int k = 0; k < PACKS; ++k) {
      row.fetch(k, [&](At at) { held[k] = a.load<CACHED>(at); });
    }
    issue_loads();
    const Vec<Channel, 1> channel{{row.exists() ? a.channel(row.index) : Channel{}}};

    Vec<Sums, 1> own{};
    row.each([&](int k, At) { a.add(held[k].gradient(), held[k], channel, own); });
    Shrunk<Sums> total{};
    if (total_or_doubt(team, own[0], own[0].is_large(), total.sums)) {
      total = team.reduce(a.in_range(own, row, channel)[0], Add{});
    }
    if (!row.exists()) return;

    const Vec<ChannelSummary, 1> summary{
        {a.summarize(row.index, channel[0], total, a.inverse_count)}};
    row.each([&](int k, At at) { a.write_result<CACHED>(at, held[k], summary); });
    if (row.leads()) a.save(row.index, total, a.inverse_count);
  });
}
