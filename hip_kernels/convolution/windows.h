// The walks (tiles/walk.h) that make a convolution a product, without a copy of its windows.
//
// Each factor's values have one index, which counts channels, then pixels or taps, then images or
// filters. The source is seen as positions by k, where k counts a group's channels and then taps.
#pragma once
#include "convolution/geometry.h"
#include "tiles/walk.h"

struct Unfolding {
  Geometry axes;
  Divisor channels;  // of a group of the source
  Index image_pitch;
};

// The taps of one phase.
struct Phase {
  const Unfolding& unfolding;
  Vec<Index, RANK> numbers;  // along each axis
  Vec<Window, RANK> windows;

  struct Tap {
    Index channel;
    Vec<Index, RANK> numbers;
  };

  // Takes its digits from `number`.
  DEVICE Phase(const Unfolding& of, Index& number) : unfolding(of) {
    UNROLLED for (int a = 0; a < RANK; ++a) {
      numbers[a] = PHASED ? take_digit(number, of.axes[a].phases) : 0;
      windows[a] = of.axes[a].window(numbers[a]);
    }
  }

  DEVICE Index depth() const {
    Index count = unfolding.channels.value;
    UNROLLED for (int a = 0; a < RANK; ++a) count *= windows[a].taps;
    return count;
  }

  DEVICE Tap tap(Index k) const {
    Tap found = {take_digit(k, unfolding.channels)};
    UNROLLED for (int a = 0; a < RANK - 1; ++a) {
      const Divisor &most = unfolding.axes[a].taps, &fewer = unfolding.axes[a].fewer_taps;
      const bool all = windows[a].taps == most.value;
      found.numbers[a] =
          take_digit(k, {windows[a].taps, math::pick(all, most.multiplier, fewer.multiplier),
                         math::pick(all, most.shift, fewer.shift)});
    }
    found.numbers[RANK - 1] = k;
    return found;
  }
};

// What both walks do with the sum of two Spots' indices.
template <class AFactor>
struct FlatWalk {
  using Operand = AFactor;
  const AFactor& factor;
  const Phase& phase;
  Index group;

  DEVICE Index offset_of(Index index) const { return factor.values.inner(index); }
  DEVICE const void* address_of(Index outer, Index inner) const {
    return pinned(factor.values.address(inner)) + pinned(outer);
  }
};

template <class AFactor>
struct WindowWalk : FlatWalk<AFactor> {
  using FlatWalk<AFactor>::phase, FlatWalk<AFactor>::group;
  static constexpr bool REREADS = REREADS_SOURCE;

  struct Spot {
    Index index;
    Vec<Index, RANK> place;
  };

  DEVICE Spot outer(Index position) const {
    Spot spot = {0};
    UNROLLED for (int a = 0; a < RANK; ++a) {
      const Sweep& axis = phase.unfolding.axes[a];
      spot.place[a] = take_digit(position, axis.positions) * axis.stride;
      spot.index += spot.place[a] * axis.source_pitch;
    }
    spot.index += position * phase.unfolding.image_pitch;
    return spot;
  }

  DEVICE Spot inner(Index k) const {
    const Phase::Tap tap = phase.tap(k);
    Spot spot = {group * phase.unfolding.channels.value + tap.channel};
    UNROLLED for (int a = 0; a < RANK; ++a) {
      const Sweep& axis = phase.unfolding.axes[a];
      spot.place[a] = phase.windows[a].source + tap.numbers[a] * axis.step;
      spot.index += spot.place[a] * axis.source_pitch;
    }
    return spot;
  }

  DEVICE bool has(const Spot& outer, const Spot& inner) const {
    bool inside = true;
    UNROLLED for (int a = 0; a < RANK; ++a) {
      inside &= phase.unfolding.axes[a].has_source(outer.place[a] + inner.place[a]);
    }
    return inside || !AFactor::PADDED;
  }

  DEVICE Index index(const Spot& outer, const Spot& inner) const {
    return has(outer, inner) ? outer.index + inner.index : 0;
  }
  DEVICE Index offset(const Spot& outer, const Spot& inner) const {
    return this->offset_of(index(outer, inner));
  }
  DEVICE const void* address(const Spot& outer, const Spot& inner) const {
    return this->address_of(outer.index, inner.index);
  }
  DEVICE At place(Index line, Index k) const { return {0, index(outer(line), inner(k))}; }
};

// Where a group's filters are among the weights.
struct Filters {
  Index pitch;
  Index group_pitch;
};

// The weights, as the filters of one group by k.
template <class AFactor>
struct FilterWalk : FlatWalk<AFactor> {
  using FlatWalk<AFactor>::phase, FlatWalk<AFactor>::group;
  using Spot = Index;
  static constexpr bool REREADS = false;

  const Filters& filters;

  DEVICE Spot outer(Index line) const { return line * filters.pitch + group * filters.group_pitch; }

  DEVICE Spot inner(Index k) const {
    const Phase::Tap tap = phase.tap(k);
    Index index = tap.channel;
    UNROLLED for (int a = 0; a < RANK; ++a) {
      const Sweep& axis = phase.unfolding.axes[a];
      index += axis.tap(phase.windows[a], tap.numbers[a]) * axis.tap_pitch;
    }
    return index;
  }

  DEVICE bool has(Spot, Spot) const { return true; }
  DEVICE Index offset(Spot outer, Spot inner) const { return this->offset_of(outer + inner); }
  DEVICE const void* address(Spot outer, Spot inner) const { return this->address_of(outer, inner); }
  DEVICE At place(Index line, Index k) const { return {0, outer(line) + inner(k)}; }
};
