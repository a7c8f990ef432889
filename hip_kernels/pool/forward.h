// Pooling: each result is the largest value in its window, or their average,
//
//   y = convert(post_ops(max(x)))  or  convert(post_ops(sum(x) / n))
//
// where n counts the padding unless it is EXCLUDED. A thread takes one window of several planes.
// Reads x once, and again from the caches where windows overlap. Writes y once.
#pragma once
#include "common/epilogue.h"
#include "common/range.h"
#include "pool/maxima.h"

struct Forward {
  X x;
  Y y;
  Record record;  // the Winner of each maximum
  Epilogue epilogue;
  Grid grid;

  DEVICE void write(At at, const Maxima& maxima) const {
    y.write(at, epilogue(at, maxima.values));
    const auto winner = [&](int i) { return Record::Element(maxima.winners[i]); };
    record.store(at, pack_of(vec_of<VEC>(winner)));
  }
};

template <class Axes>
DEVICE void write_maxima(const Forward& a, const Axes& axes, const Spot& spot) {
  Maxima maxima[UNROLL];
  each_tap(axes, spot, [&](int b, const Tap& tap, At at) {
    const Winner winner = BY_POSITION ? tap.position : tap.number;
    // Without dilation, a tap in the padding stands for the nearest element of the window.
    maxima[b].add({a.x.read<VEC>(at), Winners{} + winner}, !DILATED || tap.counts);
  });
  spot.each([&](int b, At at) { a.write(at, maxima[b]); });
}

// Each of the `axes` has extent(output), its factor in n.
template <class Axes>
DEVICE Index count_in_window(const Axes& axes, const Spot& spot) {
  const Vec<Index, 3> output = coordinates(axes, spot.position);
  const auto extent = [&](int n, const auto& axis) {
    return n < RANK ? axis.extent(output[n]) : 1;
  };
  const Index all = extent(0, axes.width) * extent(1, axes.height) * extent(2, axes.depth);
  return math::larger(all, Index(1));
}

// sum / n, with one division for many. A product is corrected by what it leaves over.
DEVICE Real quotient(Float sum, Float n, Float reciprocal) {
  const Float rough = sum * reciprocal;
  const Float corrected = math::fma(math::fma(-rough, n, sum), reciprocal, rough);
  return math::pick(math::is_finite(sum), corrected, sum);
}

// A sum can overflow where its mean cannot. Then shrunk_sums(scale) takes it again.
template <class ShrunkSums>
DEVICE Results means_of(const Results& sums, Real n, ShrunkSums shrunk_sums) {
  const Real reciprocal = 1 / n;
  Results means = vec_of<UNROLL>([&](int b) {
    return vec_of<VEC>([&](int i) { return quotient(sums[b][i], n, reciprocal); });
  });
  if constexpr (RESCALES) {
    const auto overflowed = [](Real mean) { return !(math::fabs(mean) < math::top()); };
    bool any = false;
    UNROLLED for (int i = 0; i < UNROLL * VEC; ++i) any |= overflowed(means[i / VEC][i % VEC]);
    if (any) {
      const Results shrunk = shrunk_sums(power_of_two(-32));
      UNROLLED for (int i = 0; i < UNROLL * VEC; ++i) {
        Real& mean = means[i / VEC][i % VEC];
        if (overflowed(mean)) mean = shrunk[i / VEC][i % VEC] / n * power_of_two(32);
      }
    }
  }
  return means;
}

template <class Axes>
DEVICE void write_averages(const Forward& a, const Axes& axes, const Spot& spot) {
  const Results sums = sum_over_taps(axes, spot, [&](At at) { return a.x.read<VEC>(at); });
  const Results means = means_of(sums, Real(count_in_window(axes, spot)), [&](Real scale) {
    return sum_over_taps(axes, spot.afresh(), [&](At at) { return a.x.read<VEC>(at) * scale; });
  });
  spot.each([&](int b, At at) { a.y.write(at, a.epilogue(at, means[b])); });
}

template <class Axes>
DEVICE void write_pooled(const Forward& a, const Axes& axes) {
  for_each_spot(a.grid, [&](const Spot& spot) {
    if constexpr (MAXIMUM) write_maxima(a, axes, spot);
    else write_averages(a, axes, spot);
  });
}
