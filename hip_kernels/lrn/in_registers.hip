// Local response normalization (formulas in lrn.h), for small windows across channels.
//
// The matrix is planes by channels. A thread takes a pack of channels, and holds their terms with
// those of the BEFORE and AFTER channels around it, so that its windows share their loads. Reads
// each input once, and its neighbours from the caches. Writes the result once.
//
// If the channels make no whole packs, they may be JOINED: all the planes are then one row, and a
// window leaves out what belongs to other planes.
#include "lrn/lrn.h"

struct Args : Lrn {
  Grid grid;
  Divisor channels;
  Index width;
};

DEVICE At pack_at(const Args& a, const Spot& spot, Index pack) {
  return cut_off<VEC, CUT_OFF>({spot.packs[0], pack * VEC}, a.width);
}

DEVICE Index channel_at(const Args& a, Index column) {
  return JOINED ? take_digit(column, a.channels) : column;
}

DEVICE Vec<Real, VEC> window_sums(const Args& a, const Spot& spot) {
  constexpr int LOW = (BEFORE + VEC - 1) / VEC, HIGH = (AFTER + VEC - 1) / VEC;  // in packs
  const auto held = vec_of<LOW + 1 + HIGH>([&](int k) {
    const Index pack = spot.position + k - LOW;
    const bool exists = k == LOW || (pack >= 0 && pack < a.grid.positions.value);
    const Vec<Real, VEC> terms = a.terms(pack_at(a, spot, exists ? pack : spot.position));
    return vec_of<VEC>([&](int i) { return math::pick(JOINED || exists, terms[i], Real(0)); });
  });
  Index channel = channel_at(a, spot.position * VEC) - 1;
  Vec<Real, VEC> sums;
  UNROLLED for (int i = 0; i < VEC; ++i) {
    channel = channel + 1 < a.channels.value ? channel + 1 : 0;
    sums[i] = sum(vec_of<BEFORE + 1 + AFTER>([&](int k) {
      const int place = LOW * VEC + i - BEFORE + k;
      const bool inside =
          k < BEFORE ? channel >= BEFORE - k : channel < a.channels.value + BEFORE - k;
      return math::pick(!JOINED || k == BEFORE || inside, held[place / VEC][place % VEC], Real(0));
    }));
  }
  return sums;
}

KERNEL normalize_channels(const Args a) {
  for_each_spot(a.grid, [&](const Spot& spot) {
    a.write_result(pack_at(a, spot, spot.position), window_sums(a, spot), [&](int i, auto term) {
      const At own = pack_at(a, spot.afresh(), spot.position);
      const Index channel = channel_at(a, own.inner + i), first = own.inner + i - channel;
      Real total = 0;
      NO_UNROLL for (Index c = channel - BEFORE; c <= channel + AFTER; ++c) {
        if (c >= 0 && c < a.channels.value) total += term({own.outer, first + c});
      }
      return total;
    });
  });
}
