// What the reorder kernels share. Element by element,
//
//   y = convert(post_ops(src_scale * (x - src_zero_point)) / dst_scale + dst_zero_point)
//
// The kernels go over all of y's memory, and write its padding as zero bits. They also run the
// element-wise primitives, whose formula is the epilogue's first step and reads any other inputs.
#pragma once
#include "common/epilogue.h"
#include "common/padding.h"
#include "common/slopes.h"

struct Reorder {
  X x;
  Y y;
  SrcZeroPoint src_zero_point;
  DstZeroPoint dst_zero_point;
  Epilogue epilogue;
  Bounds bounds;

  template <int N>
  DEVICE PackOf<Y, N> result(At at, const PackOf<X, N>& input) const {
    if constexpr (MOVES_BITS) {
      return input;  // what is missing was loaded as zeros
    } else {
      Vec<Real, N> values = with_operand<exact_difference>(widen(input), src_zero_point, at);
      values = with_operand<exact_sum>(epilogue(at, values), dst_zero_point, at);
      values = vec_of<N>([&](int i) { return at.missing >> i & 1 ? Real(0) : values[i]; });
      return narrow<Y::Element, SATURATE>(values);
    }
  }

  template <int N>
  DEVICE void write_result(At at, const PackOf<X, N>& input) const {
    y.store(at, result<N>(at, input));
  }
};
