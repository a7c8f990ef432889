// Reduce. For each group, with s the sum of |x|^p,
//
//   y = convert(post_ops(max, min, sum, product or mean of x))
//   y = convert(post_ops(max(s, eps) or s + eps, or the p-th root of that))   for a NORM
//
// reduction.h maps threads to the data. Reads x once and writes y once.
#include "common/epilogue.h"
#include "reduce/reduction.h"

struct Args : Reduction {
  X x;  // groups by members, or members by groups if packs lie ACROSS them
  Y y;  // one for each group
  Epilogue epilogue;
  Combiner combiner;
  Real members;
  Real p;  // POWER is p if that is 1 or 2, and otherwise 0
  Real eps;

  DEVICE PackOf<X, VEC> load(At at) const { return x.load<VEC>(at); }

  DEVICE Vec<Real, VEC> terms(At, const PackOf<X, VEC>& pack) const {
    const Vec<Real, VEC> values = widen(pack);
    return vec_of<VEC>([&](int i) { return term(values[i]); });
  }

  template <int N>
  DEVICE void emit(At at, const Vec<Real, N>& totals) const {
    y.write(at, epilogue(at, vec_of<N>([&](int i) { return result(totals[i]); })));
  }

  DEVICE Real term(Real value) const {
    if constexpr (!NORM) return value;
    else if constexpr (POWER == 1) return math::fabs(value);
    else if constexpr (POWER == 2) return value * value;
    else return math::pow(math::fabs(value), p);
  }

  DEVICE Real result(Real total) const {
    if constexpr (MEAN) return total / members;
    if constexpr (NORM) total = EPS_IS_FLOOR ? math::larger(total, eps) : total + eps;
    if constexpr (!ROOT || POWER == 1) return total;
    else if constexpr (POWER == 2) return math::sqrt(total);
    else return math::pow(total, 1 / p);
  }
};

KERNEL reduce_groups(const Args a) { reduce_tiles<Combiner>(a); }
KERNEL finish_groups(const Args a) { finish_tiles<Combiner>(a); }
