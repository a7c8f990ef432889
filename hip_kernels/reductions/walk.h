// Walk: streams through data too large for registers. A segment is what is reduced to one value (a
// row, a channel, a norm's group), and its elements are its members.
//
// A tile is a strip of segments and one part of their members. Packs run either along the members
// of a segment (a row, or a channels-first channel) or ACROSS neighbouring segments
// (channels-last). Blocks never wait for one another: each leaves a partial result for the next
// launch.
#pragma once
#include "reductions/column_table.h"
#include "reductions/ragged.h"

// How one launch divides its work into tiles. loops/reductions/geometry.py builds it.
struct Split {
  Index segments;
  Index members;
  Index parts;
  Index rounds;      // in one tile
  Index part_step;   // members between the starts of two parts
  Index round_step;  // members between two rounds of one part
  Divisor strips;

  DEVICE Index tiles() const { return strips.value * parts; }
};

// A second pass goes backwards: what was read last may still be in the cache.
enum Direction { FORWARDS, BACKWARDS };

// The block is ROWS by LANES threads. A thread has UNROLL packs of N elements in flight: a round. A
// FENCED walk stops the compiler from using the first pack before it has loaded the rest. Along a
// segment, a thread's packs are as far apart as in a team of APART lanes.
template <bool ACROSS, int LANES, int N, int UNROLL, bool FENCED = false, int APART = LANES>
class Walk {
  static constexpr int ROWS = THREADS / LANES;
  static constexpr int STEP = ACROSS ? ROWS : APART * N;

 public:
  static constexpr int STRIP = ACROSS ? LANES * N : ROWS;
  static constexpr int SEGMENTS = ACROSS ? N : 1;  // per thread

  Index part;
  Index segment;  // this thread's first

  DEVICE Walk(const Split& split, Index tile) : split(split) {
    const Index lane = threadIdx.x % LANES, row = threadIdx.x / LANES;
    part = split.strips.divide(tile);
    strip_start = (tile - part * split.strips.value) * STRIP;
    segment = strip_start + (ACROSS ? lane * N : row);
    first = part * split.part_step + (ACROSS ? row : lane * N);
    end = segment < split.segments ? split.members : 0;
  }

  DEVICE bool has_work() const { return first < end; }
  DEVICE At start() const { return at(first); }

  // For each of this thread's packs, calls use(at, load(at)). A whole round is loaded first, which
  // hides the latency. Then preview(pack) sees each of its packs, and begin(pack) the first one,
  // before any is used.
  template <Direction DIRECTION = FORWARDS, class Load, class Use, class Begin,
            class Preview = Absent>
  DEVICE void each(Load load, Use use, Begin begin, Preview preview = {}) const {
    for (Index round = 0; round < split.rounds; ++round) {
      const Index member =
          first + (DIRECTION == FORWARDS ? round : split.rounds - 1 - round) * split.round_step;
      if (member >= end) continue;
      const auto exists = [&](int k) { return k == 0 || member + k * STEP < end; };
      Vec<decltype(load(At{})), UNROLL> packs{};
      UNROLLED for (int k = 0; k < UNROLL; ++k) {
        if constexpr (ALWAYS_LOADS) packs[k] = load(at(member + (exists(k) ? k * STEP : 0)));
        else if (exists(k)) packs[k] = load(at(member + k * STEP));
      }
      issue_loads();
      if constexpr (FENCED && DELAYS_LOADS) {
        if (member < 0) continue;  // never true, but no load is delayed past a branch
      }
      if constexpr (present<Preview>) {
        UNROLLED for (int k = 0; k < UNROLL; ++k) {
          if (exists(k)) preview(packs[k]);
        }
      }
      begin(packs[0]);
      UNROLLED for (int k = 0; k < UNROLL; ++k) {
        if (exists(k)) use(at(member + k * STEP), packs[k]);
      }
    }
  }

  template <Direction DIRECTION = FORWARDS, class Load, class Use>
  DEVICE void each(Load load, Use use) const {
    each<DIRECTION>(load, use, [](const decltype(load(At{}))&) {});
  }

  // Calls visit(at) for each of this thread's packs, one by one, which takes few registers.
  template <class Visit>
  DEVICE void loop(Visit visit) const {
    NO_UNROLL for (Index round = 0; round < split.rounds; ++round) {
      NO_UNROLL for (int k = 0; k < UNROLL; ++k) {
        const Index member = first + round * split.round_step + k * STEP;
        if (member < end) visit(at(member));
      }
    }
  }

  // Combines the threads' results, and calls emit(segment, total) once for each segment.
  template <class T, class Combine, class Emit>
  DEVICE void reduce(const Vec<T, SEGMENTS>& mine, Combine combine, Emit emit) const {
    if constexpr (ACROSS) {
      auto& table = shared_memory<ColumnTable<LANES, T, N>>();
      table.reduce(mine, combine, [&](int column, const T& total) {
        const Index own = column_in_row<N>(strip_start + column, split.segments);
        if (own < split.segments) emit(own, total);
      });
    } else {
      if constexpr (LANES > WAVE) __syncthreads();  // the last tile's Team may still be reading
      const T total = Team<LANES>().reduce(mine[0], combine);
      if (threadIdx.x % LANES == 0 && segment < split.segments) emit(segment, total);
    }
  }

  // The same, leaving the totals in partials[part][segment].
  template <class T, class Combine>
  DEVICE void reduce_into(Scratch<T> partials, const Vec<T, SEGMENTS>& mine,
                          Combine combine) const {
    reduce(mine, combine,
           [&](Index s, const T& total) { partials[part * split.segments + s] = total; });
  }

  // This thread's entries of a list in shared memory that reduce() has filled for the strip.
  template <class T>
  DEVICE Vec<T, SEGMENTS> collect(const T (&list)[STRIP]) const {
    __syncthreads();
    return vec_of<SEGMENTS>([&](int i) { return list[segment - strip_start + i]; });
  }

 private:
  DEVICE At at(Index member) const {
    if constexpr (ACROSS) return pack_in_row<N>({member, segment}, split.segments);
    else return pack_in_row<N>({segment, member}, split.members);
  }

  const Split& split;
  Index strip_start, first, end;
};

// Runs body(walk) on each of this block's tiles. Without SEVERAL, a block has at most one, and
// leaving out the loop saves registers.
template <class AWalk, Direction DIRECTION = FORWARDS, bool SEVERAL = true, class Body>
DEVICE void for_each_tile(const Split& split, Body body) {
  for (Index tile = blockIdx.x; tile < split.tiles(); tile += gridDim.x) {
    body(AWalk(split, DIRECTION == FORWARDS ? tile : split.tiles() - 1 - tile));
    if constexpr (!SEVERAL) break;
  }
}
