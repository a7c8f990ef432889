// Batch norm forward (formula in forward.h), for channels-first data whose channels fit in
// registers.
//
// A team of threads holds each channel. Reads x once and writes y once.
#include "batch_norm/forward.h"
#include "norm/held_statistics.h"

struct Args : Forward {
  Rows rows;  // a channel is a row
};

KERNEL normalize_channels(const Args a) {
  Team<LANES> team;
  for_each_row(a.rows, [&](const HeldRow& channel) {
    Held<X> x = channel.load(a.x);
    const Held<Residual> residual = channel.load(a.residual);
    const Sample sample = load_sample(channel, [&](At at) { return a.x.load<PIECE>(at); });
    const Statistics statistics = held_statistics(team, channel, x, sample, a.population);
    if (!channel.exists()) return;

    const Vec<Affine, 1> affine{{a.affine(channel.index, statistics)}};
    channel.each([&](int k, At at) { a.write_result<CACHED>(at, {x[k], residual[k]}, affine); });
    if (channel.leads()) a.save(channel.index, statistics);
  });
}
