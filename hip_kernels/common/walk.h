// Walk: streams through data too large for registers, as groups of members to be reduced.
//
// A tile is a strip of groups and one part of their members. Packs run either along the members of
// a group (a row, or a channels-first channel) or ACROSS neighbouring groups (channels-last).
// Blocks never wait for one another: each leaves a partial result for the next launch.
#pragma once
#include "common/reduce.h"
#include "common/view.h"

// How one launch deals out its tiles. primitives/walks.py builds it.
struct Split {
  Index groups;
  Index members;
  Index parts;
  Index rounds;     // batches that a tile takes
  Index part_step;  // members between the starts of two parts
  Index round_step; // members between two batches of one part
  Divisor strips;

  DEVICE Index tiles() const { return strips.value * parts; }
};

// The block is ROWS by LANES threads. A thread has BATCH packs of N elements in flight.
template <bool ACROSS, int LANES, int N, int BATCH>
class Walk {
  static constexpr int ROWS = THREADS / LANES;
  static constexpr int STRIP = ACROSS ? LANES * N : ROWS;
  static constexpr int STEP = ACROSS ? ROWS : LANES * N;

 public:
  static constexpr int GROUPS = ACROSS ? N : 1;  // that one thread works on

  Index part;
  Index group;  // the first of this thread's

  DEVICE Walk(const Split& split, Index tile) : split(split) {
    const Index lane = threadIdx.x % LANES, row = threadIdx.x / LANES;
    part = split.strips.divide(tile);
    strip_start = (tile - part * split.strips.value) * STRIP;
    group = strip_start + (ACROSS ? lane * N : row);
    first = part * split.part_step + (ACROSS ? row : lane * N);
    end = group < split.groups ? split.members : 0;
  }

  DEVICE bool has_work() const { return first < end; }
  DEVICE At start() const { return at(first); }

  // For each of this thread's packs, calls use(at, load(at)). A batch is loaded before any of it is
  // used, which hides the latency, and after_batch() follows it.
  template <class Load, class Use, class AfterBatch>
  DEVICE void each(Load load, Use use, AfterBatch after_batch) const {
    Index member = first;
    for (Index round = 0; round < split.rounds && member < end; ++round) {
      if (member + (BATCH - 1) * STEP < end) {
        const auto batch = vec_of<BATCH>([&](int k) { return load(at(member + k * STEP)); });
        UNROLL for (int k = 0; k < BATCH; ++k) use(at(member + k * STEP), batch[k]);
      } else {
        for (Index last = member; last < end; last += STEP) use(at(last), load(at(last)));
      }
      after_batch();
      member += split.round_step;
    }
  }

  template <class Load, class Use>
  DEVICE void each(Load load, Use use) const { each(load, use, [] {}); }

  // Combines the block's per-element results, and calls emit(group, total) once for each group.
  template <class T, class Combine, class Emit>
  DEVICE void reduce(const Vec<T, N>& mine, Combine combine, Emit emit) const {
    if constexpr (ACROSS) {
      reduce_columns<LANES>(mine, combine, [&](int column, const T& total) {
        if (strip_start + column < split.groups) emit(strip_start + column, total);
      });
    } else {
      if constexpr (LANES > WAVE) __syncthreads();  // the last tile's Team may still be reading
      const T total = Team<LANES>().reduce(fold(mine, combine), combine);
      if (threadIdx.x % LANES == 0 && group < split.groups) emit(group, total);
    }
  }

  // The same, leaving the totals in partials[part][group].
  template <class T, class Combine>
  DEVICE void reduce_into(T* partials, const Vec<T, N>& mine, Combine combine) const {
    reduce(mine, combine,
           [&](Index g, const T& total) { partials[part * split.groups + g] = total; });
  }

 private:
  DEVICE At at(Index member) const { return ACROSS ? At{member, group} : At{group, member}; }

  const Split& split;
  Index strip_start, first, end;
};

// Runs body(walk) on each of this block's tiles.
template <class AWalk, class Body>
DEVICE void for_each_tile(const Split& split, Body body) {
  for (Index tile = blockIdx.x; tile < split.tiles(); tile += gridDim.x) body(AWalk(split, tile));
}

// The same from the far end, for a second pass: what was read last may still be in the cache.
template <class AWalk, class Body>
DEVICE void for_each_tile_backwards(const Split& split, Body body) {
  for (Index tile = blockIdx.x; tile < split.tiles(); tile += gridDim.x) {
    body(AWalk(split, split.tiles() - 1 - tile));
  }
}

// The launch that follows reduce_into: calls emit(group, total) with the total of a group's parts.
template <class T, class Combine, class Emit>
DEVICE void finish_partials(const Split& split, const T* partials, Combine combine, Emit emit) {
  using Finish = Walk<true, FINISH_LANES, 1, FINISH_BATCH>;
  for_each_tile<Finish>(split, [&](const Finish& walk) {
    Vec<T, 1> total{};
    walk.each([&](At at) { return partials[at.outer * split.groups + at.inner]; },
              [&](At, const T& partial) { total[0] = combine(total[0], partial); });
    walk.reduce(total, combine, emit);
  });
}
