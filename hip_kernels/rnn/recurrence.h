// The recurrent product of a block: ROWS rows of an operand by the weights of UNITS units.
//
// Forward the operand is h, and each gate has a sum. BACKWARD it is the gates' gradients, side by
// side, and there is one sum. Both factors go from memory straight to the matrix step: a lane loads
// its share of a slab of k of each of its lines. K_WAVES waves divide k for each 16 units, and
// leave their sums in shared memory. Lines are filled out with zeros to whole slabs.
#pragma once
#include "tiles/step.h"

constexpr int WAVES = THREADS / WAVE, UNIT_TILES = UNITS / 16;
constexpr int SUMS = BACKWARD ? 1 : GATES;

using Share = Pack<Input, max_of<16, sizeof(Line)> / sizeof(Input)>;
constexpr int SHARE = sizeof(Share) / sizeof(Input), SLAB = SHARE * Step::SHARES;
constexpr int SLAB_STEPS = sizeof(Share) / sizeof(Line);

// Lines of k, of which those past the last stand for the last.
struct Lines {
  const Input* first;
  Index pitch;
  Index count;

  DEVICE Share load(Index line, Index k) const {
    const Index own = (line < count ? line : count - 1) * pitch;
    return *reinterpret_cast<const Share*>(first + own + k + Step::share(threadIdx.x % WAVE) * SHARE);
  }
};

struct Recurrence {
  // The padding spreads a step's rows over the banks.
  Real sums[K_WAVES][SUMS][ROWS][UNITS + 4];

  // The weights of each of the COUNT sums are `gate_pitch` after the last's.
  template <int COUNT>
  DEVICE void multiply(const Lines& operand, const Lines& weights, Index gate_pitch, Index depth) {
    const u32 lane = threadIdx.x % WAVE;
    NO_UNROLL for (int task = threadIdx.x / WAVE; task < UNIT_TILES * K_WAVES; task += WAVES) {
      const int part = task % K_WAVES, unit = task / K_WAVES * 16;
      StepSums own[COUNT] = {};
      NO_UNROLL for (Index k = part * UNROLL * SLAB; k < depth; k += K_WAVES * UNROLL * SLAB) {
        const auto slab = [&](int u) { return k + u * SLAB < depth ? k + u * SLAB : k; };
        const auto rows = vec_of<UNROLL * Step::ROW_LINES>([&](int i) {
          return operand.load(Step::line(lane, i % Step::ROW_LINES), slab(i / Step::ROW_LINES));
        });
        const auto columns = vec_of<UNROLL * COUNT>([&](int i) {
          return vec_of<Step::COLUMNS>([&](int c) {
            return weights.load(unit + Step::column(lane, c), slab(i / COUNT) + i % COUNT * gate_pitch);
          });
        });
        issue_loads();
        UNROLLED for (int i = 0; i < UNROLL * SLAB_STEPS; ++i) {
          const int u = i / SLAB_STEPS;
          if (k + u * SLAB >= depth) continue;
          const auto line = [&](const Share& share) {
            return bit_cast<Vec<Line, SLAB_STEPS>>(share)[i % SLAB_STEPS];
          };
          const RowFragment row = vec_of<Step::ROW_LINES>(
              [&](int r) { return line(rows[u * Step::ROW_LINES + r]); });
          UNROLLED for (int g = 0; g < COUNT; ++g) {
            const auto column = [&](int c) { return line(columns[u * COUNT + g][c]); };
            add_products(own[g], row, vec_of<Step::COLUMNS>(column));
          }
        }
      }
      UNROLLED for (int i = 0; i < COUNT * LANE_SUMS; ++i) {
        const int g = i / LANE_SUMS, e = i % LANE_SUMS;
        const u32 row = Step::row(lane, e % Step::ROWS);
        if (row < ROWS) sums[part][g][row][unit + Step::column(lane, e / Step::ROWS)] = own[g][e];
      }
    }
  }

  DEVICE Real total(int g, u32 row, u32 unit) const {
    return sum(vec_of<K_WAVES>([&](int part) { return sums[part][g][row][unit]; }));
  }
};
