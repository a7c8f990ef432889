// How a factor's lines lie in one buffer of shared memory: DEPTH values of k of each, as Input.
//
// A buffer's `start` is the byte of a line's quad, which is 16 bytes of k. `further` is the quad
// that is some lines and quads past a start. They must share no bit with the start's own.
#pragma once
#include "tiles/instructions.h"

constexpr int QUAD = 16 / sizeof(Input);  // values in 16 bytes
constexpr int LINE_QUADS = DEPTH / QUAD, LINE_BYTES = 16 * LINE_QUADS;
static_assert(LINE_QUADS == 4 || LINE_QUADS == 8, "a line has 64 or 128 bytes");

// A line is contiguous. The same quad of 8 adjacent lines covers all the banks, which suits the
// steps. If the factor lies ACROSS, so nearly does that of every eighth, for its loader.
template <bool ACROSS>
struct ByLine {
  static constexpr bool TRANSPOSED = false;

  DEVICE static u32 start(u32 line, u32 quad) {
    const u32 turn = line / (8 / LINE_QUADS) ^ (ACROSS ? line / 8 : 0);
    return line * LINE_BYTES + 16 * (quad ^ turn % LINE_QUADS);
  }
  DEVICE static Quad* further(u8* buffer, u32 first, u32 lines, u32 quads) {
    u8* line = buffer + (first ^ start(lines, quads) % LINE_BYTES);
    return reinterpret_cast<Quad*>(line) + lines * LINE_QUADS;
  }
};

// The lines' values of one k are contiguous, for a step that transposes blocks of 8 x 8 as it reads
// them. A block keeps its place, and line i stands for its row i. Its rows cover all the banks.
template <int LINES>
struct ByDepth {
  static constexpr bool TRANSPOSED = true;
  static constexpr int ROW_QUADS = LINES / 8, ABREAST = min_of<8, ROW_QUADS>;

  DEVICE static u32 start(u32 line, u32 quad) {
    const u32 row = line % 8;
    return 16 * ((8 * quad + row) * ROW_QUADS + (line / 8 ^ row / (8 / ABREAST)));
  }
  DEVICE static Quad* further(u8* buffer, u32 first, u32 lines, u32 quads) {
    return reinterpret_cast<Quad*>(buffer + (first ^ 2 * lines)) + 8 * quads * ROW_QUADS;
  }
};
