// A walk tells a loader where the values of one batch of a factor are.
//
// It sees them as outer by inner, with packs along inner: lines by k, or k by lines if the factor
// lies ACROSS. Each index gives a Spot, which a loader keeps for as long as the index stays.
//
//   outer(i), inner(j)     those Spots
//   offset(outer, inner)   in the factor's values. Some value's, if it has none there
//   address(outer, inner)  the same for a copy, which reads nothing at the address of padding
//   has(outer, inner)      false for padding, which stands for 0
//   place(line, k)         where the scale and the zero point are, if they apply EARLY
//   REREADS                whether the next values of k are mostly in the same cache lines
#pragma once
#include "tiles/factor.h"

// For a matrix that lies in memory.
template <class AFactor>
struct MatrixWalk {
  using Operand = AFactor;
  using Spot = Index;
  static constexpr bool REREADS = false;

  const AFactor& factor;
  Index batch;

  DEVICE Index line(Index i) const { return batch * factor.lines + i; }
  DEVICE Spot outer(Index i) const {
    return AFactor::ACROSS ? factor.values.outer(i) : pinned(factor.values.outer(line(i)));
  }
  DEVICE Spot inner(Index j) const { return factor.values.inner(AFactor::ACROSS ? line(j) : j); }
  DEVICE Index offset(Spot outer, Spot inner) const { return outer + inner; }
  DEVICE bool has(Spot, Spot) const { return true; }
  DEVICE At place(Index i, Index k) const { return {line(i), k}; }
  DEVICE const void* address(Spot outer, Spot inner) const {
    return pinned(factor.values.address(inner)) + pinned(outer);
  }
};
