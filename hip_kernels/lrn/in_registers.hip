// Local response normalization (formulas in lrn.h), for small windows across channels.
//
// The matrix is planes by channels. A thread takes a pack of channels, and holds their terms with
// those of the BEFORE and AFTER channels around it, so that its windows share their loads. Reads
// each input once, and its neighbours from the caches. Writes the result once.
#include "lrn/lrn.h"

struct Args : Lrn {
  Grid grid;
};

DEVICE At pack_at(const Spot& spot, Index pack) { return {spot.packs[0], pack * VEC}; }

DEVICE Vec<Real, VEC> window_sums(const Args& a, const Spot& spot) {
  constexpr int LOW = (BEFORE + VEC - 1) / VEC, HIGH = (AFTER + VEC - 1) / VEC;  // in packs
  const auto held = vec_of<LOW + 1 + HIGH>([&](int k) {
    const Index pack = spot.position + k - LOW;
    const bool exists = k == LOW || (pack >= 0 && pack < a.grid.positions.value);
    const Vec<Real, VEC> terms = a.terms(pack_at(spot, exists ? pack : spot.position));
    return vec_of<VEC>([&](int i) { return math::pick(exists, terms[i], Real(0)); });
  });
  return vec_of<VEC>([&](int i) {
    return sum(vec_of<BEFORE + 1 + AFTER>([&](int k) {
      const int channel = LOW * VEC + i - BEFORE + k;
      return held[channel / VEC][channel % VEC];
    }));
  });
}

KERNEL normalize_channels(const Args a) {
  for_each_spot(a.grid, [&](const Spot& spot) {
    a.write_result(pack_at(spot, spot.position), window_sums(a, spot), [&](int i, auto term) {
      const At own = pack_at(spot.afresh(), spot.position);
      Real total = 0;
      NO_UNROLL for (Index c = own.inner + i - BEFORE; c <= own.inner + i + AFTER; ++c) {
        if (c >= 0 && c < a.grid.positions.value * VEC) total += term({own.outer, c});
      }
      return total;
    });
  });
}
