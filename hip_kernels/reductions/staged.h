// Staged: an array whose rows are too narrow and odd for packs. A tile of them is one run, which
// moves in wide packs between the array and shared memory, and HeldRow's accesses go there instead.
//
// A result has the cells of the input with its SLOT, if their elements have one size.
#pragma once
#include "reductions/held_row.h"

template <int SLOT, int BYTES>
struct alignas(16) StagedCells {
  Unsigned<BYTES> items[THREADS * PACKS * VEC];
};

// The Flat view has all the rows end to end, in packs of N.
template <int SLOT, int N, class Flat>
struct Staged {
  using Element = typename Flat::Element;
  static constexpr int ROUNDS = (PACKS * VEC + N - 1) / N;
  static_assert(TEAMS % N == 0, "a tile must start with a whole pack");

  Flat flat;
  Index width;

  DEVICE static Element* cells() {
    return reinterpret_cast<Element*>(shared_memory<StagedCells<SLOT, sizeof(Element)>>().items);
  }
  template <int M>
  DEVICE Pack<Element, M>& pack_at(At at) const {
    return *reinterpret_cast<Pack<Element, M>*>(cells() + u32(at.outer) % TEAMS * width + at.inner);
  }

  template <int M, Caching = CACHED>
  DEVICE Pack<Element, M> load(At at) const { return pack_at<M>(at); }
  template <Caching = CACHED, int M>
  DEVICE void store(At at, const Pack<Element, M>& pack) const { pack_at<M>(at) = pack; }
  template <Caching = CACHED, class From, int M>
  DEVICE void write(At at, const Vec<From, M>& values) const { store(at, narrow<Element>(values)); }

  // A tile's elements: whole packs, and then the rest.
  struct Run {
    Index start;
    int packs, rest;
  };
  DEVICE Run run(const Rows& rows, Index tile) const {
    const u32 length = math::smaller(rows.count - tile * TEAMS, Index(TEAMS)) * width;
    return {tile * TEAMS * width, int(length / N), int(length % N)};
  }
  DEVICE static int pack(int round) { return threadIdx.x + round * THREADS; }
};

template <class Operand>
constexpr bool is_staged = false;
template <int SLOT, int N, class Flat>
constexpr bool is_staged<Staged<SLOT, N, Flat>> = true;

// Any other operand stays where it is.
template <class Operand>
DEVICE void stage_in(const Operand&, const Rows&, Index) {}
template <class Operand>
DEVICE void stage_out(const Operand&, const Rows&, Index) {}

template <int SLOT, int N, class Flat>
DEVICE void stage_in(const Staged<SLOT, N, Flat>& array, const Rows& rows, Index tile) {
  using Array = Staged<SLOT, N, Flat>;
  const auto run = array.run(rows, tile);
  if (run.packs) {
    const auto packs = vec_of<Array::ROUNDS>([&](int r) {
      return array.flat.template load<N>({0, run.start + math::smaller(array.pack(r), run.packs - 1) * N});
    });
    issue_loads();
    UNROLLED for (int r = 0; r < Array::ROUNDS; ++r) {
      if (array.pack(r) < run.packs) array.template pack_at<N>({0, array.pack(r) * N}) = packs[r];
    }
  }
  const int last = run.packs * N + threadIdx.x;
  if (int(threadIdx.x) < run.rest) array.cells()[last] = array.flat.element({0, run.start + last});
}

template <int SLOT, int N, class Flat>
DEVICE void stage_out(const Staged<SLOT, N, Flat>& array, const Rows& rows, Index tile) {
  const auto run = array.run(rows, tile);
  UNROLLED for (int r = 0; r < array.ROUNDS; ++r) {
    const int first = array.pack(r) * N;
    if (array.pack(r) < run.packs) array.flat.store({0, run.start + first}, array.template load<N>({0, first}));
  }
  const int last = run.packs * N + threadIdx.x;
  if (int(threadIdx.x) < run.rest) array.flat.store({0, run.start + last}, array.template load<1>({0, last}));
}
