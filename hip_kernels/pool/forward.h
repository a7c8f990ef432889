// Pooling: each result is the largest value in its window, or their average,
//
//   y = convert(post_ops(max(x)))  or  convert(post_ops(sum(x) / n))
//
// where n counts the padding unless it is EXCLUDED. A thread takes one window of several planes.
// Reads x once, and again from the caches where windows overlap. Writes y once.
#pragma once
#include "common/epilogue.h"
#include "common/range.h"
#include "windows/taps.h"

struct Forward {
  X x;
  Y y;
  Record record;  // where each maximum came from: its tap's number or, BY_POSITION, its position
  Epilogue epilogue;
  Grid grid;
};

// Each of the `axes` has extent(output), its factor in n.
template <class Axes>
DEVICE void write_maxima(const Forward& a, const Axes& axes, const Spot& spot) {
  Results largest = vec_of<UNROLL>([](int) { return Vec<Real, VEC>{} + math::bottom(); });
  using Winner = Conditional<BY_POSITION, Index, s32>;
  Vec<Vec<Winner, VEC>, UNROLL> winners{};
  each_tap(axes, spot, [&](int b, const Tap& tap, At at) {
    const Vec<Real, VEC> x = a.x.read<VEC>(at);
    // Without dilation, a tap in the padding stands for the nearest element of the window.
    const bool counts = !DILATED || tap.counts;
    const Winner winner = BY_POSITION ? tap.position : tap.number;
    UNROLLED for (int i = 0; i < VEC; ++i) {
      const bool wins = !(x[i] < largest[b][i]) && largest[b][i] == largest[b][i];
      const Real larger = math::larger(x[i], largest[b][i]);
      winners[b][i] = math::pick(counts && wins, winner, winners[b][i]);
      largest[b][i] = math::pick(counts, larger, largest[b][i]);
    }
  });
  spot.each([&](int b, At at) {
    a.y.write(at, a.epilogue(at, largest[b]));
    a.record.store(at, pack_of(vec_of<VEC>([&](int i) { return Record::Element(winners[b][i]); })));
  });
}

// A sum can overflow where its mean cannot. Then it is taken again, over scaled values.
template <class Axes>
DEVICE void recompute_overflows(const Forward& a, const Axes& axes, const Spot& spot, Real n,
                                Results& means) {
  const auto overflowed = [](Real mean) { return !(math::fabs(mean) < math::top()); };
  bool any = false;
  UNROLLED for (int i = 0; i < UNROLL * VEC; ++i) any |= overflowed(means[i / VEC][i % VEC]);
  if (!any) return;
  const Real unit = power_of_two(32), scale = power_of_two(-32);
  const auto scaled = [&](At at) { return a.x.read<VEC>(at) * scale; };
  const Results sums = sum_over_taps(axes, spot.afresh(), scaled);
  UNROLLED for (int i = 0; i < UNROLL * VEC; ++i) {
    Real& mean = means[i / VEC][i % VEC];
    if (overflowed(mean)) mean = sums[i / VEC][i % VEC] / n * unit;
  }
}

template <class Axes>
DEVICE void write_averages(const Forward& a, const Axes& axes, const Spot& spot) {
  const Results sums = sum_over_taps(axes, spot, [&](At at) { return a.x.read<VEC>(at); });
  const Vec<Index, 3> output = coordinates(axes, spot.position);
  const auto extent = [&](int n, const auto& axis) {
    return n < RANK ? axis.extent(output[n]) : 1;
  };
  const Index count = extent(0, axes.width) * extent(1, axes.height) * extent(2, axes.depth);
  const Real n = Real(count > 0 ? count : 1);
  Results means = vec_of<UNROLL>([&](int b) {
    return vec_of<VEC>([&](int i) { return sums[b][i] / n; });
  });
  if constexpr (RESCALES) recompute_overflows(a, axes, spot, n, means);
  spot.each([&](int b, At at) { a.y.write(at, a.epilogue(at, means[b])); });
}

template <class Axes>
DEVICE void write_pooled(const Forward& a, const Axes& axes) {
  for_each_spot(a.grid, [&](const Spot& spot) {
    if constexpr (MAXIMUM) write_maxima(a, axes, spot);
    else write_averages(a, axes, spot);
  });
}
