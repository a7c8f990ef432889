// What the reorder kernels share: y = convert(x), element by element.
#pragma once
#include "common/view.h"

struct Reorder {
  X x;
  Y y;

  template <int N>
  DEVICE void write_result(At at, const PackOf<X, N>& input) const {
    if constexpr (same_type<X::Element, Y::Element>) y.store(at, input);
    else y.write(at, widen(input));
  }
};
