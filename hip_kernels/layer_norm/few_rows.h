// The parameter gradients of so few rows that reading them again is quicker than a second launch.
//
// A block takes a strip of columns, a thread to each, while other blocks of the launch write dx.
#pragma once
#include "layer_norm/backward.h"
#include "reductions/held_row.h"

DEVICE void sum_few_rows(const Backward& a, const Rows& rows, Index strip) {
  auto& statistics = shared_memory<Statistics[FEW_ROWS]>();
  auto& doubtful = shared_memory<bool[FEW_ROWS]>();
  if (threadIdx.x < rows.count) {
    const Statistics saved = statistics[threadIdx.x] = a.statistics(threadIdx.x);
    const bool large_mean = CENTRED && math::fabs(saved.mean) * saved.inverse_deviation > 2;
    doubtful[threadIdx.x] = large_mean || a.is_lost(saved.variance);
  }
  __syncthreads();

  // A mean's rounding error (see Sums) matters only if the mean is large. For such a row, or one
  // whose variance was lost, every block measures the correction itself.
  static_assert(FEW_ROWS <= WAVE, "each wave looks at all the rows at once");
  const Index lane = threadIdx.x % WAVE;
  const bool any_doubtful = any_lane(lane < rows.count && doubtful[lane]);
  if (!GLOBAL_STATISTICS && (CENTRED || REMEASURES) && any_doubtful) {
    Team<THREADS> team;
    for (Index r = 0; r < rows.count; ++r) {
      if (!doubtful[r]) continue;
      const Statistics saved = statistics[r];
      RowSums total{};
      for (Index c = threadIdx.x; c < rows.width; c += THREADS) {
        const Vec<Real, 1> h = saved.normalize(a.x.read<1>({r, c}));
        total.sums.add(0, h[0]);
        total.add_squares(h);
      }
      total = team.reduce(total, Add{});
      if (threadIdx.x == 0) statistics[r] = a.summarize(saved, total).statistics;
    }
    __syncthreads();
  }

  constexpr int UNROLL = 8;
  const Index column = strip * THREADS + Index(threadIdx.x);
  if (column >= rows.width) return;
  ColumnSums total{};
  bool large = false;
  for (Index first = 0; first < rows.count; first += UNROLL) {
    const auto at = [&](int k) { return At{first + k < rows.count ? first + k : first, column}; };
    const auto x = vec_of<UNROLL>([&](int k) { return a.x.read<1>(at(k))[0]; });
    const auto dy = vec_of<UNROLL>([&](int k) { return a.dy.read<1>(at(k))[0]; });
    const auto h = vec_of<UNROLL>([&](int k) { return statistics[at(k).outer].normalize(x[k]); });
    const auto each_row = [&](auto add) {
      UNROLLED for (int k = 0; k < UNROLL; ++k) if (first + k < rows.count) add(k);
    };
    large |= has_large_term(dy, h);
    if (large) each_row([&](int k) { total.add_any(dy[k], h[k]); });
    else each_row([&](int k) { total.add_small(dy[k], h[k]); });
  }
  a.save_stored(column, total);
}
