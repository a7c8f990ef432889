// Batch norm forward (formula in forward.h), for channels-first data whose channels fit in
// registers.
//
// A team of threads holds each channel. Reads x once and writes y once.
#include "batch_norm/forward.h"
#include "norm/held_statistics.h"

struct Args : Forward {
  Rows rows;  // a channel is a row

  template <int N>
  DEVICE PackOf<X, N> load_input(At at) const { return x.load<N>(at); }
};

// The rest of a channel whose statistics had to be rescued.
DEVICE void normalize_from_memory(const Args& a, const HeldRow& channel, const Statistics& found) {
  if (!channel.exists()) return;
  const Vec<Affine, 1> affine{{a.affine(channel.index, found)}};
  channel.loop([&](At at) {
    a.write_result<CACHED>(at, {a.x.load<VEC>(at), a.residual.load<VEC>(at)}, affine);
  });
  if (channel.leads()) a.save(channel.index, found);
}

KERNEL normalize_channels(const Args a) {
  Team<LANES> team;
  for_each_row(a.rows, [&](const HeldRow& channel) {
    Held<X> x = channel.load(a.x);
    const Held<Residual> residual = channel.load(a.residual);
    const auto sample = load_sample(a, channel);
    const HeldMoments held = held_moments(team, channel, x, sample, a.population);
    if (held.lost_in_wave) {
      return normalize_from_memory(a, channel, rescued_statistics(a, team, channel, held));
    }
    if (!channel.exists()) return;

    const Statistics statistics = held.moments.statistics(a.population);
    const Vec<Affine, 1> affine{{a.affine(channel.index, statistics)}};
    channel.each([&](int k, At at) { a.write_result<CACHED>(at, {x[k], residual[k]}, affine); });
    if (channel.leads()) a.save(channel.index, statistics);
  });
}
