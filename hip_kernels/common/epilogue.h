// Epilogue: what happens to a result between its arithmetic and its store,
//
//   post_ops(src_scale * first(value)) / dst_scale
//
// `first` is a formula of the primitive's own, or Carried. Each scale is a View, a Number or
// Absent. core/epilogue.py builds these structs.
#pragma once
#include "common/dropout.h"
#include "common/formula.h"

template <int N>
DEVICE Vec<Real, N> apply_post_ops(const Absent&, At, const Vec<Real, N>& x) { return x; }

template <class Step, class Rest, int N>
DEVICE Vec<Real, N> apply_post_ops(const Chain<Step, Rest>& ops, At at, const Vec<Real, N>& x) {
  return apply_post_ops(ops.rest, at, ops.first(at, x));
}

// combine(x[i], operand[i]), or x if there is no such operand.
template <Float combine(Float, Float), class Operand, int N>
DEVICE Vec<Real, N> with_operand(const Vec<Real, N>& x, const Operand& operand, At at) {
  if constexpr (present<Operand>) {
    const Vec<Real, N> other = operand.template read<N>(at);
    return vec_of<N>([&](int i) { return combine(x[i], other[i]); });
  } else {
    return x;
  }
}

struct Epilogue {
  FirstStep first;
  SrcScale src_scale;
  PostOps post_ops;
  DstScale dst_scale;

  template <int N>
  DEVICE Vec<Real, N> before_dst_scale(At at, const Vec<Real, N>& x) const {
    return apply_post_ops(post_ops, at, with_operand<exact_product>(first(at, x), src_scale, at));
  }

  template <int N>
  DEVICE Vec<Real, N> operator()(At at, const Vec<Real, N>& x) const {
    return with_operand<exact_quotient>(before_dst_scale(at, x), dst_scale, at);
  }
};
