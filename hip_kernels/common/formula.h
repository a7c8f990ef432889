// Formulas: element-wise steps that nest. core/formula.py builds them.
//
// A step takes a position and the values that the kernel has computed there, and gives new values.
#pragma once
#include "common/algorithms.h"
#include "common/view.h"

struct Carried {
  template <int N>
  DEVICE Vec<Real, N> operator()(At, const Vec<Real, N>& carried) const { return carried; }
};

template <class Operand>
struct Read {
  Operand operand;

  template <int N>
  DEVICE Vec<Real, N> operator()(At at, const Vec<Real, N>&) const {
    return operand.template read<N>(at);
  }
};

template <class Algorithm, class Input>
struct EltwiseOp {
  Real alpha;
  Real beta;
  Input input;

  template <int N>
  DEVICE Vec<Real, N> operator()(At at, const Vec<Real, N>& carried) const {
    const Vec<Real, N> x = input(at, carried);
    return vec_of<N>([&](int i) { return Algorithm::of(x[i], alpha, beta); });
  }
};

template <class Algorithm, class A, class B>
struct BinaryOp {
  A left;
  B right;

  template <int N>
  DEVICE Vec<Real, N> operator()(At at, const Vec<Real, N>& carried) const {
    const Vec<Real, N> a = left(at, carried), b = right(at, carried);
    return vec_of<N>([&](int i) { return Algorithm::of(a[i], b[i]); });
  }
};

template <class Condition, class A, class B>
struct SelectOp {
  Condition condition;
  A if_true;
  B if_false;

  template <int N>
  DEVICE Vec<Real, N> operator()(At at, const Vec<Real, N>& carried) const {
    const Vec<Real, N> holds = condition(at, carried);
    const Vec<Real, N> a = if_true(at, carried), b = if_false(at, carried);
    return vec_of<N>([&](int i) { return math::pick(holds[i] != 0, a[i], b[i]); });
  }
};

// Adds what the result's memory held before.
template <class Result>
struct SumOp {
  Result old;
  Real scale;
  Real zero_point;

  template <int N>
  DEVICE Vec<Real, N> operator()(At at, const Vec<Real, N>& carried) const {
    if (scale == 0) return carried;  // whatever is there, even NaN
    const Vec<Real, N> held = old.template read<N>(at);
    return vec_of<N>([&](int i) -> Real {
      return Modular(carried[i]) + (Modular(held[i]) - Modular(zero_point)) * Modular(scale);
    });
  }
};
