// Pooling: each result is the largest value in its window, or their average,
//
//   y = convert(post_ops(max(x)))  or  convert(post_ops(sum(x) / n))
//
// where n counts the padding unless it is EXCLUDED. A thread takes one window of several planes.
// Reads x once, and again from the caches where windows overlap. Writes y once.
#include "common/epilogue.h"
#include "common/range.h"
#include "windows/sliding.h"

struct Args {
  X x;
  Y y;
  Record record;  // in training, which tap each maximum came from
  Epilogue epilogue;
  Grid grid;
  Sliding width;
  Sliding height;
  Sliding depth;
};

DEVICE void write_maxima(const Args& a, const Spot& spot) {
  Results largest = vec_of<UNROLL>([](int) { return Vec<Real, VEC>{} + math::bottom(); });
  Vec<Vec<s32, VEC>, UNROLL> winners{};
  each_tap(a, spot, [&](int b, const Tap& tap, At at) {
    const Vec<Real, VEC> x = a.x.read<VEC>(at);
    // Without dilation, a tap in the padding stands for the nearest element of the window.
    const bool counts = !DILATED || tap.counts;
    UNROLLED for (int i = 0; i < VEC; ++i) {
      const bool wins = !(x[i] < largest[b][i]) && largest[b][i] == largest[b][i];
      const Real larger = math::larger(x[i], largest[b][i]);
      winners[b][i] = math::pick(counts && wins, s32(tap.number), winners[b][i]);
      largest[b][i] = math::pick(counts, larger, largest[b][i]);
    }
  });
  spot.each([&](int b, At at) {
    a.y.write(at, a.epilogue(at, largest[b]));
    a.record.store(at, pack_of(vec_of<VEC>([&](int i) { return Record::Element(winners[b][i]); })));
  });
}

// A sum can overflow where its mean cannot. Then it is taken again, over scaled values.
DEVICE void recompute_overflows(const Args& a, const Spot& spot, Real n, Results& means) {
  const auto overflowed = [](Real mean) { return !(math::fabs(mean) < math::top()); };
  bool any = false;
  UNROLLED for (int i = 0; i < UNROLL * VEC; ++i) any |= overflowed(means[i / VEC][i % VEC]);
  if (!any) return;
  const Real unit = power_of_two(32), scale = power_of_two(-32);
  const auto scaled = [&](At at) { return a.x.read<VEC>(at) * scale; };
  const Results sums = sum_over_taps(a, spot.afresh(), scaled);
  UNROLLED for (int i = 0; i < UNROLL * VEC; ++i) {
    Real& mean = means[i / VEC][i % VEC];
    if (overflowed(mean)) mean = sums[i / VEC][i % VEC] / n * unit;
  }
}

DEVICE void write_averages(const Args& a, const Spot& spot) {
  const Results sums = sum_over_taps(a, spot, [&](At at) { return a.x.read<VEC>(at); });
  const Vec<Index, 3> output = coordinates(a, spot.position);
  const auto extent = [&](int n, const Sliding& axis) {
    return n >= RANK ? 1 : EXCLUDED ? axis.inside(output[n], axis.sources) : axis.size;
  };
  const Index count = extent(0, a.width) * extent(1, a.height) * extent(2, a.depth);
  const Real n = Real(count > 0 ? count : 1);
  Results means = vec_of<UNROLL>([&](int b) {
    return vec_of<VEC>([&](int i) { return sums[b][i] / n; });
  });
  if constexpr (RESCALES) recompute_overflows(a, spot, n, means);
  spot.each([&](int b, At at) { a.y.write(at, a.epilogue(at, means[b])); });
}

KERNEL pool(const Args a) {
  for_each_spot(a.grid, [&](const Spot& spot) {
    if constexpr (MAXIMUM) write_maxima(a, spot);
    else write_averages(a, spot);
  });
}
