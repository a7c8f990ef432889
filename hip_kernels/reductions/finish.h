// The launch that combines the partial results which Walk::reduce_into has written.
#pragma once
#include "reductions/walk.h"

// Calls emit(segment, total) with the total of each segment's parts, which load(at) gives.
template <class Load, class Combine, class Emit>
DEVICE void finish_loaded(const Split& split, Load load, Combine combine, Emit emit) {
  using T = decltype(load(At{}));
  using Finish = Walk<true, FINISH_LANES, 1, FINISH_UNROLL>;
  for_each_tile<Finish>(split, [&](const Finish& walk) {
    Vec<T, 1> total{};
    walk.each(load, [&](At, const T& partial) { total[0] = combine(total[0], partial); });
    walk.reduce(total, combine, emit);
  });
}

// The same, for parts that are at partials[place(at)].
template <class T, class Combine, class Emit, class Place>
DEVICE void finish_partials(const Split& split, Scratch<T> partials, Combine combine, Emit emit,
                            Place place) {
  finish_loaded(split, [&](At at) { return partials[place(at)]; }, combine, emit);
}

template <class T, class Combine, class Emit>
DEVICE void finish_partials(const Split& split, Scratch<T> partials, Combine combine, Emit emit) {
  const auto place = [&](At at) { return at.outer * split.segments + at.inner; };
  finish_partials(split, partials, combine, emit, place);
}
