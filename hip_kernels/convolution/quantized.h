// Quantized: an array whose values stand for scale * (value - zero_point). Either may be Absent.
#pragma once
#include "common/view.h"

template <class Values, class Scale, class ZeroPoint>
struct Quantized {
  static constexpr bool IS_PLAIN = !present<Scale> && !present<ZeroPoint>;
  // Whether a place that is not wanted is never read, so that it may be outside the array.
  static constexpr bool SKIPS_LOADS = IS_PLAIN && !BRANCH_FREE_LOADS;
  template <int N>
  using Loaded = PackOf<Values, N>;

  Values values;
  Scale scale;
  ZeroPoint zero_point;

  template <int N>
  DEVICE Loaded<N> load(At at, bool wanted = true) const {
    Loaded<N> pack = {};
    if (wanted || !SKIPS_LOADS) pack = values.template load<N>(at);
    return pack;
  }

  // What was loaded from there, or zeros if it was not wanted.
  template <int N>
  DEVICE Vec<Real, N> real(Loaded<N> pack, At at, bool wanted = true) const {
    if constexpr (IS_PLAIN) {
      UNROLLED for (auto& word : pack.words) word = wanted || SKIPS_LOADS ? word : 0;
      return widen(pack);
    } else {
      Vec<Real, N> result = widen(pack) - zero_point.template read<N>(at);
      if constexpr (present<Scale>) result = result * scale.template read<N>(at);
      return vec_of<N>([&](int i) { return math::pick(wanted, result[i], Real(0)); });
    }
  }
};

// Stands for an array of ones.
struct Ones {
  static constexpr bool SKIPS_LOADS = true;
  template <int N>
  using Loaded = Absent;

  template <int N>
  DEVICE Absent load(At, bool) const { return {}; }
  template <int N>
  DEVICE Vec<Real, N> real(Absent, At, bool) const { return Number{1}.read<N>({}); }
};
