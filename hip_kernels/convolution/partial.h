// Partial: the sums of the parts of k, which a kernel leaves in scratch for tiles/finish.hip.
#pragma once
#include "common/view.h"

struct Partial {
  Parts parts;  // all the parts' rows by the result's columns
  Index rows;   // of one part. With none, there is no scratch and the kernel stores the result
};

// One part of them, which takes the place of an Output. If it ADDS, an earlier launch has left
// sums there.
template <bool ADDS = false>
struct Part {
  const Partial& partial;
  Index number;

  DEVICE At own(At at) const { return {number * partial.rows + at.outer, at.inner}; }

  template <int N>
  DEVICE Pack<Real, N> result(At at, const Vec<Real, N>& sums) const {
    return pack_of(ADDS ? sums + partial.parts.read<N>(own(at)) : sums);
  }

  template <int N>
  DEVICE void store(At at, const Pack<Real, N>& pack) const { partial.parts.store(own(at), pack); }
};
