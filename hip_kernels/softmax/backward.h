// What the softmax backward kernels share. For each row,
//
//   dx = y * (dy - sum(dy * y))
//   dx = dy - e^y * sum(dy)       under LOG
#pragma once
#include "reductions/ragged.h"
#include "reductions/signed_sums.h"

constexpr int SEGMENTS = ACROSS ? VEC : 1;  // the rows that a pack belongs to

struct Softmax {
  Dy dy;  // rows by members, or members by rows if packs lie ACROSS them
  Y y;
  Dx dx;

  struct Loaded {
    PackOf<Dy, VEC> dy;
    PackOf<Y, VEC> y;
  };
  // Without LOG the sum is about a weighted mean of dy. A FRACTION of it cannot overflow, nor can
  // that fraction of its difference from dy.
  static constexpr Real FRACTION = RESCALES ? 0.25 : 1;
  using Combine = Conditional<LOG && RESCALES, AddScaled, Add>;
  using Partial = Totals<Combine, 1>::Total;
  using Summary = Partial;

  template <Caching CACHING>
  DEVICE Loaded load(At at) const {
    return {dy.load<VEC, CACHING>(at), y.load<VEC, CACHING>(at)};
  }

  DEVICE static Vec<Real, VEC> terms(At at, const Loaded& in) {
    return own_part(at, LOG ? widen(in.dy) : widen(in.dy) * (widen(in.y) * Real(FRACTION)));
  }

  // Under LOG nothing uses y yet, so it is not read.
  template <class AWalk>
  DEVICE Vec<Partial, SEGMENTS> scan(const AWalk& walk) const {
    return streamed_totals(walk, [&](At at) { return load<CACHED>(at); },
                           [](At at, const Loaded& in) { return terms(at, in); }, Combine{});
  }

  DEVICE static Summary summarize(const Partial& total) { return total; }

  template <Caching CACHING>
  DEVICE void write(At at, const Loaded& in, const Vec<Summary, SEGMENTS>& totals) const {
    const Vec<Real, VEC> g = widen(in.dy), out = widen(in.y);
    dx.write<CACHING>(at, vec_of<VEC>([&](int i) {
      const Real sum = sum_of(totals[i]), unit = unit_of(totals[i]);
      if constexpr (LOG) return math::fma(-math::quick_exp(out[i]) * unit, sum, g[i]);
      else return out[i] * (1 / FRACTION) * (g[i] * FRACTION - sum);
    }));
  }
};
