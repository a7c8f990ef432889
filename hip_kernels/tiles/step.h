// The matrix step: one wave adds a 16 x 16 tile of products to its sums,
//
//   sums[row][column] += sum over k of rows[row][k] * columns[column][k]
//
// A line is one row or one column, with all its k. The plan names the Step, which says which lane
// holds what, and the Input type of the values. Any order of k will do if both operands share it,
// so a lane always takes adjacent bytes of a line, and a step's depth in bytes is the same for any
// type.
#pragma once
#include "tiles/instructions.h"

// A Step has:
//   SHARES, WORDS      so many lanes divide a line, and each takes so many words of it
//   share(lane)        which of those the lane is
//   COLUMNS, column    the columns that a lane holds, as an operand and as sums
//   ROW_LINES, line    the rows that it holds as an operand
//   ROWS, row          the rows that it has the sums of. That of row r and column c is c * ROWS + r

// On AMD, a lane holds the same line of either operand.
template <int LANE_SHARES, int LANE_WORDS>
struct AmdStep {
  static constexpr int SHARES = LANE_SHARES, WORDS = LANE_WORDS;
  static constexpr int COLUMNS = 1, ROW_LINES = 1, ROWS = 256 / WAVE;
  DEVICE static u32 share(u32 lane) { return lane / 16 % SHARES; }
  DEVICE static u32 column(u32 lane, int) { return lane % 16; }
  DEVICE static u32 line(u32 lane, int) { return lane % 16; }
  DEVICE static u32 row(u32 lane, int r) { return lane / 16 * ROWS + r; }
};

struct Mfma : AmdStep<4, 4> {};

struct WmmaGfx12 : AmdStep<2, 4> {};

// Both halves of the wave hold all of the operands.
struct WmmaGfx11 : AmdStep<1, 8> {
  DEVICE static u32 row(u32 lane, int r) { return 2 * r + lane / 16; }
};

// Two instructions of 16 columns by 8 rows.
struct MmaSync {
  static constexpr int SHARES = 4, WORDS = 2, COLUMNS = 2, ROW_LINES = 2, ROWS = 4;
  DEVICE static u32 share(u32 lane) { return lane % 4; }
  DEVICE static u32 column(u32 lane, int c) { return lane / 4 + 8 * c; }
  DEVICE static u32 line(u32 lane, int i) { return lane / 4 + 8 * i; }
  DEVICE static u32 row(u32 lane, int r) { return lane % 4 * 2 + r % 2 + r / 2 * 8; }
};

// With no matrix instruction, a lane holds all that its own sums need.
struct Fma {
  static constexpr int SHARES = 1, WORDS = 4, COLUMNS = 64 / WAVE, ROW_LINES = 4, ROWS = 4;
  DEVICE static u32 share(u32) { return 0; }
  DEVICE static u32 column(u32 lane, int c) { return lane / 4 + 8 * c; }
  DEVICE static u32 line(u32 lane, int i) { return lane % 4 + 4 * i; }
  DEVICE static u32 row(u32 lane, int r) { return line(lane, r); }
};

constexpr int STEP_QUADS = Step::SHARES * Step::WORDS / 4;
constexpr int LANE_SUMS = Step::COLUMNS * Step::ROWS;

// One lane's part of an operand of a step.
using Line = Vec<u32, Step::WORDS>;
using RowFragment = Vec<Line, Step::ROW_LINES>;
using ColumnFragment = Vec<Line, Step::COLUMNS>;
using StepSums = Sums<LANE_SUMS>;

// Where a lane's reads of a step's operand start in shared memory: a line, and a quad of 16 bytes.
template <bool OF_ROWS>
DEVICE Vec<u32, 2> first_read(u32 lane) {
  if constexpr (!same_type<Step, MmaSync>) {
    return {{OF_ROWS ? Step::line(lane, 0) : Step::column(lane, 0),
             Step::share(lane) * Step::WORDS / 4}};
  } else if constexpr (OF_ROWS) {
    // An instruction wants each operand in adjacent registers, which sets the order of the blocks.
    return {{lane % 8 + lane / 16 * 8, lane / 8 % 2}};
  } else {
    return {{lane % 16, lane / 16}};
  }
}

// at(lines, quads) is the address that is so much further on.
template <bool OF_ROWS, bool TRANSPOSED, class Address, class AStep = Step>
DEVICE auto read_fragment(Address at) {
  if constexpr (!same_type<AStep, MmaSync>) {
    return vec_of<OF_ROWS ? AStep::ROW_LINES : AStep::COLUMNS>([&](int i) {
      const auto quad = [&](int q) {
        return *at(OF_ROWS ? AStep::line(0, i) : AStep::column(0, i), q);
      };
      return bit_cast<Vec<u32, AStep::WORDS>>(vec_of<AStep::WORDS / 4>(quad));
    });
  } else {
    const Quad blocks = load_matrices<TRANSPOSED>(at(0, 0));
    return vec_of<2>([&](int i) {
      return vec_of<2>([&](int w) { return blocks.words[OF_ROWS ? 2 * i + w : 2 * w + i]; });
    });
  }
}

template <class ASums, class Rows, class Columns>
DEVICE void add_products(ASums& sums, const Rows& rows, const Columns& columns) {
  using AStep = Conditional<sizeof(Rows) != 0, Step, void>;  // so that only one branch is compiled
  if constexpr (same_type<AStep, Mfma>) {
    mfma(sums, rows[0], columns[0]);
  } else if constexpr (same_type<AStep, WmmaGfx11> || same_type<AStep, WmmaGfx12>) {
    wmma(sums, rows[0], columns[0]);
  } else if constexpr (same_type<AStep, MmaSync>) {
    UNROLLED for (int i = 0; i < 2; ++i) {
      Vec<Sum, 4> part = {{sums[2 * i], sums[2 * i + 1], sums[2 * i + 4], sums[2 * i + 5]}};
      mma_sync(part, Quad{{columns[0][0], columns[1][0], columns[0][1], columns[1][1]}}, rows[i]);
      UNROLLED for (int e = 0; e < 4; ++e) sums[2 * i + e % 2 + e / 2 * 4] = part[e];
    }
  } else {
    // Bytes are multiplied a word at a time.
    using Item = Conditional<same_type<Sum, s32>, u32, Sum>;
    using Items = Vec<Item, sizeof(rows[0]) / sizeof(Item)>;
    UNROLLED for (int k = 0; k < sizeof(Items) / sizeof(Item); ++k) {
      UNROLLED for (int e = 0; e < LANE_SUMS; ++e) {
        const Item a = bit_cast<Items>(rows[e % AStep::ROWS])[k];
        const Item b = bit_cast<Items>(columns[e / AStep::ROWS])[k];
        if constexpr (same_type<Item, u32>) sums[e] = dot_of_bytes(a, b, sums[e]);
        else sums[e] = math::fma(a, b, sums[e]);
      }
    }
  }
}
