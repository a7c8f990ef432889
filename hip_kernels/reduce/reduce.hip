// Reduce. For each segment, with s the sum of |x|^p,
//
//   y = convert(post_ops(max, min, sum, product or mean of x))
//   y = convert(post_ops(max(s, eps) or s + eps, or the p-th root of that))   for a NORM
//
// reductions/totalling.h maps threads to the data. Reads x once and writes y once.
#include "common/epilogue.h"
#include "reductions/scaled_totals.h"
#include "reductions/totalling.h"

struct Args : Reduction {
  X x;  // segments by members, or members by segments if packs lie ACROSS them
  Y y;  // one for each segment
  Epilogue epilogue;
  Combiner combiner;
  Real members;
  Real p;
  Real eps;
  Real root_of_eps;

  DEVICE PackOf<X, VEC> load(At at) const { return x.load<VEC>(at); }

  DEVICE auto terms(At, const PackOf<X, VEC>& pack) const {
    const Vec<Real, VEC> values = widen(pack);
    return vec_of<VEC>([&](int i) {
      if constexpr (same_type<Combiner, AddScaled>) return values[i];
      else if constexpr (same_type<Combiner, MultiplyScaled>) return ScaledProduct::of(values[i]);
      else return term_of(values[i], p);
    });
  }

  template <class Total, int N>
  DEVICE void emit(At at, const Vec<Total, N>& totals) const {
    y.write(at, epilogue(at, vec_of<N>([&](int i) { return result(totals[i]); })));
  }

  DEVICE Real root(Float sum) const {
    if constexpr (!ROOT || POWER == 1) return sum;
    else if constexpr (POWER == 2) return math::sqrt(sum);
    else return math::pow(sum, 1 / Float(p));
  }

  DEVICE Real result(Real total) const {
    if constexpr (MEAN) return total / members;
    else if constexpr (NORM) return root(EPS_IS_FLOOR ? math::larger(total, eps) : total + eps);
    else return total;
  }

  DEVICE Real result(const ScaledProduct& total) const { return total.value(); }

  DEVICE Real result(const ScaledSum& total) const {
    if constexpr (MEAN) return result(total.sum) * total.unit;
    if constexpr (POWER == 1) return result(total.sum * total.unit);
    if constexpr (!ROOT) return result(total.sum * total.unit * total.unit);
    const Real norm = root(total.sum) * total.unit, larger = math::larger(norm, root_of_eps);
    if (EPS_IS_FLOOR || root_of_eps == 0) return larger;
    return larger * root(1 + term_of(math::smaller(norm, root_of_eps) / larger, p));
  }
};

KERNEL reduce_segments(const Args a) { reduce_tiles(a, a.combiner); }
KERNEL finish_segments(const Args a) { finish_tiles(a, a.combiner); }
