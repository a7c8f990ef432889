// The scales of a dynamic quantization. A segment is the elements that share one.
//
//   scale = max |post_ops(src_scale * (x - src_zero_point))| / largest_result
//
// reductions/totalling.h maps threads to the data. Reads x once and writes only the scales.
#include "common/epilogue.h"
#include "common/padding.h"
#include "reductions/totalling.h"

struct Args : Reduction {
  X x;
  SrcZeroPoint src_zero_point;
  Epilogue epilogue;
  Bounds bounds;  // a short last group is walked like the others, with members missing
  Scales scales;  // one for each segment
  Real largest_result;
  Real smallest_scale;
  Real largest_scale;

  // Segments and members make one index, because an offset into blocks that do not line up with the
  // groups is no sum of a part for each.
  DEVICE At position(At at) const {
    const Index width = ACROSS ? reduce.segments : reduce.members;
    return within<VEC>(bounds, {0, at.outer * width + at.inner});
  }

  DEVICE PackOf<X, VEC> load(At at) const { return x.load<VEC>(position(at)); }

  DEVICE Vec<Real, VEC> terms(At in_walk, const PackOf<X, VEC>& pack) const {
    const At at = position(in_walk);
    const Vec<Real, VEC> centred = with_operand<exact_difference>(widen(pack), src_zero_point, at);
    const Vec<Real, VEC> values = epilogue.before_dst_scale(at, centred);
    return vec_of<VEC>(
        [&](int i) { return math::pick(at.missing >> i & 1, Real(0), math::fabs(values[i])); });
  }

  template <int N>
  DEVICE void emit(At at, const Vec<Real, N>& largest) const {
    UNROLLED for (int i = 0; i < N; ++i) {
      const Vec<Scales::Element, 1> scale{{rounded<Scales::Element>(scale_for(largest[i]))}};
      scales.store(At{0, at.inner + i}, pack_of(scale));
    }
  }

  DEVICE Real scale_for(Real largest) const {
    if (largest <= 0) return 1;  // all zeros, or no members
    if (!math::is_finite(largest)) return largest;
    const Real quotient = exact_quotient(largest, largest_result);
    return math::smaller(math::larger(quotient, smallest_scale), largest_scale);
  }

  // A 16-bit scale is rounded up. The nearest can be so much smaller that the largest element would
  // saturate by a whole step.
  template <class T>
  DEVICE static T rounded(Real scale) {
    const T nearest = convert<T>(scale);
    if constexpr (sizeof(T) > 2) return nearest;
    else return bit_cast<T>(u16(bit_cast<u16>(nearest) + (convert<Real>(nearest) < scale)));
  }
};

KERNEL reduce_segments(const Args a) { reduce_tiles(a, Largest{}); }
KERNEL finish_segments(const Args a) { finish_tiles(a, Largest{}); }
