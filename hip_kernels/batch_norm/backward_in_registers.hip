// Batch norm backward (formulas in backward.h), for channels-first data whose channels fit in
// registers.
//
// A team of threads holds each channel. Reads x and dy once and writes dx once.
#include "batch_norm/backward.h"
#include "common/held_row.h"

struct Args : Backward {
  Index rows;  // a channel is a row
  Index width;
};

KERNEL channel_gradients(const Args a) {
  Team<LANES> team;
  for (Index tile = blockIdx.x; tile * TEAMS < a.rows; tile += gridDim.x) {
    const HeldRow row(tile, a.rows, a.width);
    Vec<Inputs, PACKS> held{};
    row.each([&](int k, At at) { held[k] = a.load(at); });
    const Channel channel = row.exists() ? a.channel(row.index) : Channel{};

    Sums sums{};
    row.each([&](int k, At) {
      const Vec<Real, VEC> g = held[k].gradient(), x = widen(held[k].x);
      UNROLL for (int i = 0; i < VEC; ++i) sums.add(g[i], channel.normalize(x[i]));
    });
    sums = team.reduce(sums, Add{});
    if (!row.exists()) continue;

    const Vec<ChannelSummary, 1> summary{{a.summarize(row.index, channel, sums)}};
    row.each([&](int k, At at) { a.write_result(at, held[k], summary); });
    if (row.leads()) a.save(row.index, sums);
  }
}
