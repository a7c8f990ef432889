// What the softmax backward kernels share. For each row,
//
//   dx = y * (dy - sum(dy * y))
//   dx = dy - e^y * sum(dy)       under LOG
#pragma once
#include "reductions/totals.h"

constexpr int SEGMENTS = ACROSS ? VEC : 1;  // the rows that a pack belongs to

struct Softmax {
  Dy dy;  // rows by members, or members by rows if packs lie ACROSS them
  Y y;
  Dx dx;

  struct Loaded {
    PackOf<Dy, VEC> dy;
    PackOf<Y, VEC> y;
  };
  using Partial = Real;
  using Combine = Add;
  using Summary = Real;

  template <Caching CACHING>
  DEVICE Loaded load(At at) const {
    return {dy.load<VEC, CACHING>(at), y.load<VEC, CACHING>(at)};
  }

  DEVICE static Vec<Real, VEC> terms(const Loaded& in) {
    return LOG ? widen(in.dy) : widen(in.dy) * widen(in.y);
  }

  // Under LOG nothing uses y yet, so it is not read.
  template <class AWalk>
  DEVICE Vec<Real, SEGMENTS> scan(const AWalk& walk) const {
    return streamed_totals(walk, [&](At at) { return load<CACHED>(at); },
                           [](At, const Loaded& in) { return terms(in); }, Add{});
  }

  DEVICE static Real summarize(Real sum) { return sum; }

  template <Caching CACHING>
  DEVICE void write(At at, const Loaded& in, const Vec<Real, SEGMENTS>& sums) const {
    const Vec<Real, VEC> g = widen(in.dy), out = widen(in.y);
    dx.write<CACHING>(at, vec_of<VEC>([&](int i) {
      return LOG ? g[i] - math::quick_exp(out[i]) * sums[i] : out[i] * (g[i] - sums[i]);
    }));
  }
};
