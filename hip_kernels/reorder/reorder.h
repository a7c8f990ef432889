// What the reorder kernels share. Element by element,
//
//   y = convert(post_ops(src_scale * (x - src_zero_point)) / dst_scale + dst_zero_point)
//
// The kernels go over all of y's memory, and write its padding as zero bits.
#pragma once
#include "common/epilogue.h"
#include "common/padding.h"

struct Reorder {
  X x;
  Y y;
  SrcZeroPoint src_zero_point;
  DstZeroPoint dst_zero_point;
  Epilogue epilogue;
  Bounds bounds;

  template <int N>
  DEVICE void write_result(At at, const PackOf<X, N>& input) const {
    if constexpr (MOVES_BITS) {
      y.store(at, input);  // what is missing was loaded as zeros
    } else {
      Vec<Real, N> values = with_operand<exact_difference>(widen(input), src_zero_point, at);
      values = with_operand<exact_sum>(epilogue(at, values), dst_zero_point, at);
      values = vec_of<N>([&](int i) { return at.missing >> i & 1 ? Real(0) : values[i]; });
      y.store(at, narrow<Y::Element, SATURATE>(values));
    }
  }
};
