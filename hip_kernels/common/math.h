// The math library, under one name for both precisions.
#pragma once

// Both are Real, unless that is s64. Then code for floats must still compile, though it never runs,
// and integers must wrap round as NumPy's do.
using Float = Conditional<same_type<Real, s64>, f64, Real>;
using Modular = Conditional<same_type<Real, s64>, u64, Real>;

namespace math {

constexpr Float LARGEST_FINITE = sizeof(Float) == 4 ? 0x1.fffffep127 : 0x1.fffffffffffffp1023;

#define BOTH_PRECISIONS(name)                     \
  DEVICE f32 name(f32 x) { return ::name##f(x); } \
  DEVICE f64 name(f64 x) { return ::name(x); }
BOTH_PRECISIONS(erfc)
BOTH_PRECISIONS(exp)
BOTH_PRECISIONS(expm1)
BOTH_PRECISIONS(fabs)
BOTH_PRECISIONS(log)
BOTH_PRECISIONS(log1p)
BOTH_PRECISIONS(rint)
BOTH_PRECISIONS(sqrt)
BOTH_PRECISIONS(tanh)
#undef BOTH_PRECISIONS

DEVICE s64 fabs(s64 x) { return x < 0 ? -u64(x) : x; }
DEVICE s64 rint(s64 x) { return x; }

DEVICE f32 fma(f32 a, f32 b, f32 c) { return ::fmaf(a, b, c); }
DEVICE f64 fma(f64 a, f64 b, f64 c) { return ::fma(a, b, c); }
DEVICE f32 pow(f32 x, f32 y) { return ::powf(x, y); }
DEVICE f64 pow(f64 x, f64 y) { return ::pow(x, y); }

// e^x in two instructions. It is as far off as if x had been rounded once more.
DEVICE f32 quick_exp(f32 x) { return rough_exp2(x * 1.44269504f); }
DEVICE f64 quick_exp(f64 x) { return exp(x); }

template <class T>
DEVICE T infinity() { return T(bit_cast<f32>(0x7f800000)); }

// The highest and lowest values of Real: the infinities, or the limits of s64.
DEVICE Real top() {
  if constexpr (same_type<Real, s64>) return ~0ull >> 1;
  else return infinity<Real>();
}
DEVICE Real bottom() { return -top() - same_type<Real, s64>; }

// Not x - x == 0: if x is a product, that is fused into the product's rounding error.
DEVICE bool is_finite(Float x) { return fabs(x) <= LARGEST_FINITE; }

// A select, never a branch: AMD's compilers would move part of a vector load into a branch.
template <class T>
DEVICE T pick(bool first, T a, T b) { return first ? a : b; }

// Unlike fmax and fmin, these pass NaN on.
template <class T>
DEVICE T larger(T a, T b) { return a > b || a != a ? a : b; }
template <class T>
DEVICE T smaller(T a, T b) { return a < b || a != a ? a : b; }
#ifdef HAS_NAN_EXTREMES
DEVICE f32 larger(f32 a, f32 b) { return max_or_nan(a, b); }
DEVICE f32 smaller(f32 a, f32 b) { return min_or_nan(a, b); }
#endif

}  // namespace math
