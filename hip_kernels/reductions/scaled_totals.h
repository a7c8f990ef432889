// Sums and products whose partial results cannot leave the range of Real.
//
// The file that includes this says what is summed: x itself or, for a NORM, |x|^POWER.
#pragma once
#include "common/range.h"
#include "reductions/totals.h"

// One term of a sum. POWER is p if that is 1 or 2, and otherwise 0.
DEVICE Real term_of(Real x, Real p) {
  if constexpr (!NORM) return x;
  else if constexpr (POWER == 1) return math::fabs(Float(x));
  else if constexpr (POWER == 2) return x * x;
  else return math::pow(math::fabs(Float(x)), Float(p));
}

// Stands for sum * unit^p. With a POWER, the unit is a power of two. Otherwise it is one of the
// values, since under a large p even (1/2)^p would underflow.
struct ScaledSum {
  Real unit;
  Real sum;
};

DEVICE Real in_units(Real x, Real unit) { return POWER ? x * reciprocal(unit) : x / unit; }

// A term that is a product, which may overflow although the sum does not.
struct Factors {
  Real a;
  Real b;
};

DEVICE Real value_of(Real x) { return x; }
DEVICE Real value_of(Factors term) { return term.a * term.b; }

// If finite factors overflow, both are above 1, so neither underflows in the largest unit.
DEVICE Real in_units(Factors term, Real unit) {
  const bool overflows = !math::is_finite(value_of(term)) && math::is_finite(term.b);
  return overflows ? in_units(term.a, unit) * term.b : in_units(value_of(term), unit);
}

struct AddScaled {
  Real p = 1;
  Real headroom = 0x1p60;  // how many units a value may be before the unit has to grow

  // What a sum is multiplied by when its unit grows.
  DEVICE Real shrinkage(Real from, Real to) const { return term_of(in_units(from, to), p); }

  DEVICE ScaledSum operator()(const ScaledSum& a, const ScaledSum& b) const {
    const Real unit = math::larger(a.unit, b.unit);
    return {unit, a.sum * shrinkage(a.unit, unit) + b.sum * shrinkage(b.unit, unit)};
  }
};

// add() takes the values themselves, not their p-th powers.
template <int SEGMENTS>
class Totals<AddScaled, SEGMENTS> {
  using Values = Vec<Real, SEGMENTS>;

 public:
  using Total = ScaledSum;

  // Powers above the first can underflow, so their unit starts small.
  DEVICE explicit Totals(const AddScaled& combine = {}) : combine(combine) {
    const int exponent = POWER == 1 ? 0 : POWER == 2 ? -MAX_EXPONENT : 1 - EXPONENT_BIAS;
    units = vec_of<SEGMENTS>([&](int) { return Real(power_of_two(exponent)); });
  }

  // A Term is a Real or Factors.
  template <class Term, int N>
  DEVICE void add(const Vec<Term, N>& terms) {
    const Vec<Real, N> values = vec_of<N>([&](int i) { return value_of(terms[i]); });
    Vec<Real, N> scaled = vec_of<N>([&](int i) { return in_units(values[i], units[i]); });
    bool outgrown = false;
    UNROLLED for (int i = 0; i < N; ++i) outgrown |= math::fabs(scaled[i]) > combine.headroom;
    if (outgrown) {
      Values wanted = units;
      UNROLLED for (int i = 0; i < N; ++i) wanted[i] = math::larger(wanted[i], unit_for(values[i]));
      change_units(wanted);
      scaled = vec_of<N>([&](int i) { return in_units(terms[i], units[i]); });
    }
    sums.add(vec_of<N>([&](int i) { return term_of(scaled[i], combine.p); }));
  }

  DEVICE void add(const Vec<ScaledSum, 1>& part) {
    change_units({{math::larger(units[0], part[0].unit)}});
    sums.add(Values{{part[0].sum * combine.shrinkage(part[0].unit, units[0])}});
  }

  DEVICE void carry() { sums.carry(); }

  DEVICE Vec<ScaledSum, SEGMENTS> values() const {
    return vec_of<SEGMENTS>([&](int i) { return ScaledSum{units[i], sums.values()[i]}; });
  }

 private:
  // The unit is always finite, so that an infinite value divided by it stays infinite.
  DEVICE static Real unit_for(Float x) {
    if constexpr (POWER) return power_of_two(exponent_of(x));
    else return math::smaller(math::fabs(x), math::LARGEST_FINITE);
  }

  DEVICE void change_units(const Values& larger) {
    sums.scale(vec_of<SEGMENTS>([&](int i) { return combine.shrinkage(units[i], larger[i]); }));
    units = larger;
  }

  const AddScaled combine;
  Values units;
  Totals<Add, SEGMENTS> sums;
};

// Stands for fraction * 2^exponent.
struct ScaledProduct {
  Float fraction;
  Float exponent;

  DEVICE static ScaledProduct of(Float x) {
    return {x * normalizing_scale(x), Float(exponent_of(x))};
  }

  // In two steps, as one power of two could not reach the ends of the range.
  DEVICE Float value() const {
    constexpr Float LIMIT = 2 * MAX_EXPONENT;
    const int whole = math::smaller(math::larger(exponent, -LIMIT), LIMIT);
    return fraction * power_of_two(whole / 2) * power_of_two(whole - whole / 2);
  }
};

struct MultiplyScaled {
  DEVICE ScaledProduct operator()(const ScaledProduct& a, const ScaledProduct& b) const {
    const ScaledProduct product = ScaledProduct::of(a.fraction * b.fraction);
    return {product.fraction, product.exponent + a.exponent + b.exponent};
  }
};

DEVICE ScaledProduct identity(MultiplyScaled) { return {1, 0}; }
