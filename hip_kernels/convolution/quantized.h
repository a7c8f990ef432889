// Quantized: an array whose values stand for scale * (value - zero_point). Either may be Absent.
#pragma once
#include "common/view.h"

template <class Values, class Scale, class ZeroPoint>
struct Quantized {
  static constexpr bool IS_PLAIN = !present<Scale> && !present<ZeroPoint>;
  using Element = typename Values::Element;

  Values values;
  Scale scale;
  ZeroPoint zero_point;

  // Of what was loaded from there.
  template <int N>
  DEVICE Vec<Real, N> real(const Pack<Element, N>& pack, At at) const {
    Vec<Real, N> result = widen(pack);
    if constexpr (present<ZeroPoint>) result = result - zero_point.template read<N>(at);
    if constexpr (present<Scale>) result = result * scale.template read<N>(at);
    return result;
  }

  template <int N>
  DEVICE Vec<Real, N> read(At at) const { return real(values.template load<N>(at), at); }
};
