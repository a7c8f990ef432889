// What the softmax forward kernels factor. For each row, whose largest element is `top`,
//
//   y = convert(epilogue(e^(x - top) / sum(e^(x - top))))
//   y = convert(epilogue(x - top - log(sum(e^(x - top)))))   under LOG
#pragma once
#include "common/epilogue.h"
#include "reductions/ragged.h"
#include "reductions/totals.h"

constexpr int SEGMENTS = ACROSS ? VEC : 1;  // the rows that a pack belongs to

// `top` starts finite, so that x - top is -inf, not NaN, if the first x is -inf.
constexpr Real LOWEST = -math::LARGEST_FINITE;

// The largest of some of a row's elements, and their sum of e^(x - top). If the sum is 0, the top
// means nothing.
struct Mass {
  Real top;
  Real sum;
};

// Merging gives the same bits in either order.
struct MergeMasses {
  DEVICE Mass operator()(Mass a, Mass b) const {
    const bool first = b.sum == 0 || (a.sum != 0 && a.top > b.top);
    const Real factor = math::quick_exp(-math::fabs(a.top - b.top));
    const Real high = first ? +a.sum : +b.sum, low = first ? +b.sum : +a.sum;
    return {first ? +a.top : +b.top, math::fma(low, factor, high)};
  }
};

struct Softmax {
  X x;  // rows by members, or members by rows if packs lie ACROSS them
  Y y;
  Epilogue epilogue;

  using Loaded = PackOf<X, VEC>;
  using Partial = Mass;
  using Combine = MergeMasses;
  struct Summary {
    Real top;
    Real norm;  // the sum's reciprocal, or its logarithm
  };

  template <Caching CACHING>
  DEVICE Loaded load(At at) const { return x.load<VEC, CACHING>(at); }

  // The difference comes first: scaling a huge x to base 2 would round it, or overflow.
  DEVICE static Vec<Real, VEC> powers(const Vec<Real, VEC>& values,
                                      const Vec<Real, SEGMENTS>& top) {
    return vec_of<VEC>([&](int i) { return math::quick_exp(values[i] - top[i]); });
  }

  // Online softmax: each round first raises the top, and rescales the sum so far to match.
  template <class AWalk>
  DEVICE Vec<Mass, SEGMENTS> scan(const AWalk& walk) const {
    Totals<Largest, SEGMENTS> largest(LOWEST);
    Totals<Add, SEGMENTS> sums;
    Vec<Real, SEGMENTS> top = largest.values();
    const auto raise_top = [&](const Loaded&) {
      const Vec<Real, SEGMENTS> drop = top - largest.values();
      top = largest.values();
      sums.carry();
      sums.scale(vec_of<SEGMENTS>([&](int i) { return math::quick_exp(drop[i]); }));
    };
    walk.each([&](At at) { return load<CACHED>(at); },
              [&](At at, const Loaded& pack) { sums.add(own_part(at, powers(widen(pack), top))); },
              raise_top, [&](const Loaded& pack) { largest.add(widen(pack)); });
    return vec_of<SEGMENTS>([&](int i) { return Mass{top[i], sums.values()[i]}; });
  }

  DEVICE static Summary summarize(Mass mass) {
    return {mass.top, LOG ? math::log(mass.sum) : rough_reciprocal(mass.sum)};
  }

  template <Caching CACHING>
  DEVICE void write(At at, const Loaded& pack, const Vec<Summary, SEGMENTS>& rows) const {
    const Vec<Real, VEC> values = widen(pack);
    y.write<CACHING>(at, epilogue(at, vec_of<VEC>([&](int i) {
      const Real below = values[i] - rows[i].top;
      return LOG ? below - rows[i].norm : math::quick_exp(below) * rows[i].norm;
    })));
  }
};
