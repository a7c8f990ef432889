// Batch norm forward (formula in forward.h), for channels-first data whose channels fit in
// registers.
//
// A team of threads holds each channel. Reads x once and writes y once.
#include "batch_norm/forward.h"
#include "reductions/norm/held_statistics.h"

struct Args : Forward {
  Rows rows;  // a channel is a row

  template <int N>
  DEVICE PackOf<X, N> load_input(At at) const { return x.load<N>(at); }
};

// Calls write(affine), and saves the statistics.
template <class Write>
DEVICE void finish(const Args& a, const HeldRow& channel, const Statistics& statistics,
                   Write write) {
  if (!channel.exists()) return;
  write(Vec<Affine, 1>{{a.affine(channel.index, statistics)}});
  if (channel.leads()) a.save(channel.index, statistics);
}

KERNEL normalize_channels(const Args a) {
  Team<LANES> team;
  for_each_row(a.rows, [&](const HeldRow& channel) {
    Held<X> x = channel.load(a.x);
    const Held<Residual> residual = channel.load(a.residual);
    const auto sample = load_sample(a, channel);
    issue_loads();
    const auto write_held = [&](const Vec<Affine, 1>& affine) {
      channel.each([&](int k, At at) { a.write_result<CACHED>(at, {x[k], residual[k]}, affine); });
    };
    const auto write_from_memory = [&](const Vec<Affine, 1>& affine) {
      channel.loop([&](At at) {
        a.write_result<CACHED>(at, {a.x.load<VEC>(at), a.residual.load<VEC>(at)}, affine);
      });
    };
    with_statistics(
        a, team, channel, x, sample,
        [&](const Statistics& statistics) { finish(a, channel, statistics, write_held); },
        [&](const Statistics& statistics) { finish(a, channel, statistics, write_from_memory); });
  });
}
