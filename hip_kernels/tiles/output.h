// Output: what becomes of a product's sums,
//
//   y = convert(post_ops(sum + bias) / dst_scale + dst_zero_point)
//
// The bias is the epilogue's first step. Its operands and y are all the batches' rows by columns.
#pragma once
#include "common/epilogue.h"

struct Output {
  Y y;
  Epilogue epilogue;
  DstZeroPoint dst_zero_point;

  template <int N>
  DEVICE PackOf<Y, N> result(At at, const Vec<Real, N>& sums) const {
    return narrow<Y::Element>(with_operand<exact_sum>(epilogue(at, sums), dst_zero_point, at));
  }

  template <class APack>
  DEVICE void store(At at, const APack& pack) const { y.store(at, pack); }
};
