// Pooling backward (formula in backward.h) whose windows overlap, a strip to a thread: see
// windows/strips.h.
//
// A step is a row of dy, and completes STRIDE rows of dx. Reads dy and the record once, and again
// from the caches for each tap of a row. Writes dx once.
#include "pool/backward.h"
#include "pool/covering.h"
#include "windows/strips.h"

struct Args : Backward {
  Covering walked;
  Covering width;
  Covering height;
  Covering depth;
  Strips strips;
};

// What one row of dy adds to the thread's position, and for a maximum in which row of its windows.
struct Share {
  Vec<Real, VEC> values = {};
  Vec<s32, VEC> rows = {};
};

// Takes it from a winner, which leaves the row. Dividing by a constant is quicker.
DEVICE Index place_in_row(const Args& a, Index& winner) {
  if constexpr (BY_POSITION) return take_digit(winner, a.strips.row_winners);
  const u32 whole = winner;
  winner = whole / ROW_SIZE;
  return whole - winner * ROW_SIZE;
}

// The windows of a row of dy have the same rows of x. So all whose maximum is at one position in a
// row have it in the same row too: the one that is largest there.
DEVICE Share won_share(const Args& a, const Strip<Args>& strip, Index output) {
  const Index start = BY_POSITION ? output * STRIDE - a.walked.before : 0;
  Share share;
  strip.each(output, [&](const Tap& tap, At at) {
    const Vec<Real, VEC> more = share.values + a.dy.read<VEC>(at);
    const auto winners = unpack(a.record.load<VEC>(at));
    const Index own = BY_POSITION && tap.number >= 0 ? strip.spot.position : tap.number;
    UNROLLED for (int i = 0; i < VEC; ++i) {
      Index row = winners[i];
      const bool won = place_in_row(a, row) == own;
      share.values[i] = math::pick(won, more[i], share.values[i]);
      share.rows[i] = math::pick(won, s32(row - start), share.rows[i]);
    }
  });
  return share;
}

DEVICE Share share_of(const Args& a, const Strip<Args>& strip, Index wanted) {
  const Index output = a.walked.nearest(wanted);
  if (STEPS == 1 && output != wanted) return {};
  const auto dy = [&](At at) { return a.dy.read<VEC>(at); };
  Share share;
  if constexpr (MAXIMUM) share = won_share(a, strip, output);
  else share.values = strip.sum(output, dy) * a.walked.weight(output);
  UNROLLED for (int i = 0; i < VEC; ++i) {
    share.values[i] = math::pick(output == wanted, share.values[i], Real(0));
  }
  return share;
}

KERNEL pool_gradients_in_strips(const Args a) {
  for_each_spot(a.grid, [&](const Spot& in_grid) {
    const Strip<Args> strip(a, a.strips, in_grid);
    Vec<Vec<Real, VEC>, SIZE + STRIDE> open = {};  // the rows of a step's windows, and then zeros
    NO_UNROLL for (Index first = strip.begin - (OPEN - 1); first < strip.end; first += STEPS) {
      const auto shares = vec_of<STEPS>([&](int s) { return share_of(a, strip, first + s); });
      UNROLLED for (int s = 0; s < STEPS; ++s) {
        UNROLLED for (int k = 0; k < SIZE; ++k) {
          UNROLLED for (int i = 0; i < VEC; ++i) {
            const bool gains = !MAXIMUM || shares[s].rows[i] == k;
            open[k][i] = math::pick(gains, open[k][i] + shares[s].values[i], open[k][i]);
          }
        }
        UNROLLED for (int k = 0; k < STRIDE; ++k) {
          const Index row = (first + s) * STRIDE - a.walked.before + k;
          const bool exists = row >= 0 && row < a.walked.results.value;
          if (exists && strip.owns(first + s)) a.dx.write(strip.result_at(row), open[k]);
        }
        UNROLLED for (int k = 0; k < SIZE; ++k) open[k] = open[k + STRIDE];
      }
    }
  });
}
