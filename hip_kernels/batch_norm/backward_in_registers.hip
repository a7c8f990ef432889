// Batch norm backward (formulas in backward.h), for channels-first data whose channels fit in
// registers.
//
// A team of threads holds each channel. Reads x and dy once and writes dx once.
#include "batch_norm/backward.h"
#include "reductions/row_tiles.h"

struct Args : Backward {
  Rows rows;  // a channel is a row
};

// Returns false, with nothing written, if the data is so extreme that it needs rescaling.
DEVICE bool channel_in_registers(const Args& a, Team<LANES>& team, const HeldRow& row) {
  Vec<Inputs, PACKS> held{};
  UNROLLED for (int k = 0; k < PACKS; ++k) {
    row.fetch(k, [&](At at) { held[k] = a.load<CACHED>(at); });
  }
  issue_loads();
  const Channel channel = a.channel(row.readable_index());
  const Real scale = a.scale.get(row.readable_index());

  Vec<Sums, 1> own{};
  row.each([&](int k, At) { a.add(held[k], Vec<Channel, 1>{{channel}}, own); });
  const Sums sums = team.reduce(own[0], Add{});
  const Means means = sums.means(a.inverse_count);
  const bool extreme = sums.is_large() | !channel.is_plain(scale, means);
  if (RESCALES && team.any_in_wave(extreme)) return false;

  const Vec<ChannelSummary, 1> summary{{channel.plain_summary(scale, means)}};
  row.each([&](int k, At at) { a.write_result<CACHED>(at, held[k], summary); });
  if (row.leads()) a.save(row.index, Shrunk<Sums>::by(0, sums), a.inverse_count);
  return true;
}

DEVICE void channel_from_memory(const Args& a, Team<LANES>& team, const HeldRow& row) {
  const Vec<Channel, 1> channel{{a.channel(row.readable_index())}};
  Vec<Sums, 1> own{};
  row.loop([&](At at) { a.add(a.load<CACHED>(at), channel, own); });
  const Shrunk<Sums> total = team.reduce(a.in_range(own, row, channel)[0], Add{});
  const ChannelSummary summary = a.summarize(row.readable_index(), total, a.inverse_count);
  a.write_scaled(row, [&](int) { return summary; });
  if (row.leads()) a.save(row.index, total, a.inverse_count);
}

// The usual path and the rescaling path are separate loops, since one loop would take more
// registers. A team of several waves is the whole block, so threads that share a barrier switch
// loops together.
KERNEL channel_gradients(const Args a) {
  Team<LANES> team;
  Index stopped = blockIdx.x;
  for (Index tile = stopped; tile * TEAMS < a.rows.count; stopped = tile += gridDim.x) {
    if (!channel_in_registers(a, team, HeldRow(a.rows, tile))) break;
    if constexpr (!LOOPS) return;
  }
  NO_UNROLL for (Index tile = stopped; RESCALES && tile * TEAMS < a.rows.count; tile += gridDim.x) {
    channel_from_memory(a, team, HeldRow(a.rows, tile));
  }
}
