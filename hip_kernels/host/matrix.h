// The matrix instructions on the host, by the lane layouts that the vendors document.
//
// Each lane leaves its operands in a table, meets its wave, and works out its own sums.
#pragma once

namespace host {

constexpr int MOST_DEPTH = 64;  // an MFMA step of bytes

struct Table {
  Sum first[16][MOST_DEPTH];
  Sum second[16][MOST_DEPTH];
  const Quad* lines[32];
};

// Two take turns, because a lane may be one instruction ahead of the others.
inline Table& next_table() {
  static Table tables[THREADS / WAVE][2];
  static struct { u64 block; bool odd; } turns[THREADS];
  auto& turn = turns[threadIdx.x];
  turn = {context->block_serial, turn.block == context->block_serial && !turn.odd};
  return tables[threadIdx.x / WAVE][turn.odd];
}

template <class Words>
constexpr int count_in = sizeof(Words) / sizeof(Input);

template <class Words>
void decode(Sum* to, const Words& words) {
  const auto values = bit_cast<Vec<Input, count_in<Words>>>(words);
  for (int i = 0; i < count_in<Words>; ++i) {
    if constexpr (same_type<Sum, s32>) to[i] = to_integer(values[i]);
    else to[i] = to_f32(values[i]);
  }
}

template <int DEPTH, class T>
T dot(const T* a, const T* b) {
  typedef T Four __attribute__((vector_size(4 * sizeof(T)), aligned(sizeof(T))));
  Four sum = {};
  _Pragma("GCC unroll 16")
  for (int k = 0; k < DEPTH; k += 4) sum += *(const Four*)(a + k) * *(const Four*)(b + k);
  return (sum[0] + sum[1]) + (sum[2] + sum[3]);
}

// With h for lane / 16, a lane has part h of line lane % 16 of each operand. `row` gives the row of
// a result register. A lane multiplies the first PARTS parts, or its own if PARTS is 1.
template <int PARTS, class ASums, class Words, class Row>
__attribute__((noinline)) void amd_step(ASums& sums, const Words& first, const Words& second,
                                        Row row) {
  Table& table = next_table();
  const int h = threadIdx.x % WAVE / 16, line = threadIdx.x % 16;
  decode(table.first[line] + h * count_in<Words>, first);
  decode(table.second[line] + h * count_in<Words>, second);
  wave_barrier();
  const int start = PARTS == 1 ? h * count_in<Words> : 0;
  for (int r = 0; r < 256 / WAVE; ++r) {
    const Sum *a = table.first[row(h, r)] + start, *b = table.second[line] + start;
    sums[r] += dot<PARTS * count_in<Words>>(a, b);
  }
}

}  // namespace host

template <class ASums, class Words>
void mfma(ASums& sums, const Words& first, const Words& second) {
  host::amd_step<4>(sums, first, second, [](int h, int r) { return 4 * h + r; });
}

// On gfx11, whose operands are twice as large, each half of the wave works on its own copy.
template <class ASums, class Words>
void wmma(ASums& sums, const Words& first, const Words& second) {
  if constexpr (sizeof(Words) == 32) {
    host::amd_step<1>(sums, first, second, [](int h, int r) { return 2 * r + h; });
  } else {
    host::amd_step<2>(sums, first, second, [](int h, int r) { return 8 * h + r; });
  }
}

// With g for lane / 4 and q for lane % 4, a lane has words q and q + 4 of lines g and g + 8 of a,
// and of line g of b. Its results are those of a's two lines with b's lines 2q and 2q + 1.
template <class ASums>
__attribute__((noinline)) void mma_sync(ASums& d, const Quad& a, const Vec<u32, 2>& b) {
  host::Table& table = host::next_table();
  constexpr int WORD = 4 / sizeof(Input);
  const int g = threadIdx.x % 32 / 4, q = threadIdx.x % 4;
  for (int i = 0; i < 4; ++i) {
    host::decode(table.first[g + i % 2 * 8] + (q + i / 2 * 4) * WORD, a.words[i]);
  }
  for (int i = 0; i < 2; ++i) host::decode(table.second[g] + (q + i * 4) * WORD, b[i]);
  wave_barrier();
  for (int i = 0; i < 4; ++i) {
    d[i] += host::dot<8 * WORD>(table.first[g + i / 2 * 8], table.second[2 * q + i % 2]);
  }
}

template <bool TRANSPOSED>
__attribute__((noinline)) Quad load_matrices(const Quad* line) {
  host::Table& table = host::next_table();
  const int lane = threadIdx.x % 32, g = lane / 4, q = lane % 4;
  table.lines[lane] = line;
  wave_barrier();
  Quad blocks;
  for (int i = 0; i < 4; ++i) {
    const Quad* const* block = table.lines + 8 * i;
    const auto half = [&](int row) { return u32(bit_cast<Vec<u16, 8>>(*block[row])[g]); };
    blocks.words[i] = TRANSPOSED ? half(2 * q) | half(2 * q + 1) << 16 : block[g]->words[q];
  }
  return blocks;
}

inline u32 pair_difference(f16, u32 a, u32 b) {
  const auto half = [&](int i) {
    return to_f16(to_f32(f16{u16(a >> 16 * i)}) - to_f32(f16{u16(b >> 16 * i)}));
  };
  return bit_cast<u32>(vec_of<2>(half));
}
