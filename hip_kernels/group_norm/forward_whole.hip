// Group norm forward (formula in forward_split.hip), in one launch and with no scratch.
//
// A team goes twice over each group, element by element. Reads x twice, the second time mostly from
// the caches, and writes y once.
#include "group_norm/whole.h"
#include "layer_norm/forward.h"
#include "reductions/norm/streamed_moments.h"

struct Args : Forward {
  Split whole;
  Split pieces;
};

KERNEL normalize_groups(const Args a) {
  auto& statistics = shared_memory<Statistics[GroupWalk::STRIP]>();
  for_each_tile<GroupWalk, FORWARDS, OVERSIZED>(a.whole, [&](const GroupWalk& walk) {
    const auto load = [&](At at) { return a.x.load<VEC>(in_row(a.whole, at)); };
    const auto moments_of = [&](const GroupWalk& piece) {
      return streamed_moments(piece, load)[0];
    };
    Vec<Moments, 1> moments{};
    if constexpr (!GLOBAL_STATISTICS) moments[0] = in_pieces(a.pieces, walk, moments_of, Merge{});
    walk.reduce(moments, Merge{}, [&](Index group, const Moments& total) {
      const Statistics own =
          GLOBAL_STATISTICS ? a.given_statistics(group) : total.statistics(a.population);
      a.save(group, statistics[group % GroupWalk::STRIP] = own);
    });

    const RowSummary summary{walk.collect(statistics)[0], 1};
    walk.each<BACKWARDS>(load, [&](At at, const PackOf<X, VEC>& x) {
      const At place = in_row(a.whole, at);
      a.write_result<CACHED>(place, x, a.load_parameters(place), summary);
    });
  });
}
