// Batch norm forward (formula in forward.h), for channels-first data whose channels fit in
// registers.
//
// A team of threads holds each channel. Reads x once and writes y once.
#include "batch_norm/forward.h"
#include "norm/held_statistics.h"

struct Args : Forward {
  Index rows;  // a channel is a row
  Index width;
};

KERNEL normalize_channels(const Args a) {
  Team<LANES> team;
  for (Index tile = blockIdx.x; tile * TEAMS < a.rows; tile += gridDim.x) {
    const HeldRow channel(tile, a.rows, a.width);
    const Held<X> x = channel.load(a.x);
    const Held<Residual> residual = channel.load(a.residual);
    const Real origin = channel.exists() ? a.x.read<1>({channel.index, 0})[0] : 0;
    const Statistics statistics = held_statistics(team, channel, x, origin, a.population);
    if (!channel.exists()) continue;

    const Vec<Affine, 1> affine{{a.affine(channel.index, statistics)}};
    channel.each([&](int k, At at) { a.write_result(at, {x[k], residual[k]}, affine); });
    if (channel.leads()) a.save(channel.index, statistics);
  }
}
