// PReLU backward. A segment is the elements that have one slope.
//
//   dx = dy where x > 0, and dy * slope elsewhere
//   dslope = sum of dy * x where x <= 0
//
// reductions/totalling.h maps threads to the data. Reads dy and x once and writes dx once.
#include "reductions/signed_sums.h"
#include "reductions/totalling.h"

using Combine = Conditional<RESCALES, AddScaled, Add>;

struct Inputs {
  PackOf<Dy, VEC> dy;
  PackOf<X, VEC> x;
  PackOf<Slope, VEC> slope;
};

struct Args : Reduction {
  Dy dy;  // segments by members, or members by segments if packs lie ACROSS them
  X x;
  Slope slope;
  Dx dx;
  Dslope dslope;  // one for each segment

  DEVICE Inputs load(At at) const {
    return {dy.load<VEC>(at), x.load<VEC>(at), slope.load<VEC>(at)};
  }

  DEVICE auto terms(At at, const Inputs& in) const {
    const Vec<Real, VEC> g = widen(in.dy), input = widen(in.x), leaked = g * widen(in.slope);
    dx.write(at, vec_of<VEC>([&](int i) { return math::pick(input[i] > 0, g[i], leaked[i]); }));
    return vec_of<VEC>([&](int i) {
      if constexpr (RESCALES) return input[i] > 0 ? Factors{} : Factors{g[i], input[i]};
      else return input[i] > 0 ? 0 : g[i] * input[i];
    });
  }

  template <class Total, int N>
  DEVICE void emit(At at, const Vec<Total, N>& totals) const {
    dslope.write(at, vec_of<N>([&](int i) { return sum_of(totals[i]) * unit_of(totals[i]); }));
  }
};

KERNEL reduce_segments(const Args a) { reduce_tiles(a, Combine{}); }
KERNEL finish_segments(const Args a) { finish_tiles(a, Combine{}); }
