// Which elements of a pack are padding: in a blocked layout's memory, but past its logical shape.
#pragma once
#include "common/view.h"

// One logical axis. The maps give an element's index along it. If STEADY, a pack never carries
// from the inner map's first digit into the next.
template <bool STEADY, class Outer, class Inner>
struct Bound {
  Outer outer;
  Inner inner;
  Index extent;

  template <int N>
  DEVICE u32 beyond(At at) const {
    const Index room = extent - outer(at.outer), first = inner(at.inner);
    u32 mask = 0;
    UNROLLED for (int i = 0; i < N; ++i) {
      const Index index = STEADY ? first + i * inner.stride : inner(at.inner + i);
      mask |= u32(index >= room) << i;
    }
    return mask;
  }
};

// `at`, with its padding marked as missing.
template <int N>
DEVICE At within(const Absent&, At at) { return at; }

template <int N, class First, class Rest>
DEVICE At within(const Chain<First, Rest>& bounds, At at) {
  at.missing |= bounds.first.template beyond<N>(at);
  return within<N>(bounds.rest, at);
}
