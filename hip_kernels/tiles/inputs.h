// Turns an operand's stored elements into the matrix step's Input type, which holds them exactly.
#pragma once
#include "tiles/instructions.h"

// A word for each four integers, with a byte for each: its value less the type's lowest.
template <class T, int N, class Stored>
DEVICE Vec<u32, N / 4> codes_of(const Stored& stored) {
  constexpr u32 SIGNS = lowest<T> == 0 ? 0 : is_nibble<T> ? 0x88888888 : 0x80808080;
  return vec_of<N / 4>([&](int i) {
    if constexpr (is_nibble<T>) {
      const u32 word = stored.words[i / 2] ^ SIGNS;
      const u32 even = word & 0x0f0f0f0f, odd = word >> 4 & 0x0f0f0f0f;
      return i % 2 ? select_bytes<0x7362>(even, odd) : select_bytes<0x5140>(even, odd);
    } else {
      return stored.words[i] ^ SIGNS;
    }
  });
}

// Two values that the 16-bit Input holds exactly.
DEVICE u32 exact_pair(f32 low, f32 high) {
  if constexpr (same_type<Input, bf16>) {
    return upper_halves(bit_cast<u32>(low), bit_cast<u32>(high));
  } else {
    return to_f16(low).bits | u32(to_f16(high).bits) << 16;
  }
}

// Codes FIRST and FIRST + 1 of a word, less BIAS. A code becomes a float by being put into the last
// digits of a power of two, which is then taken away.
template <class T, int BIAS, int FIRST, class To = Input>
DEVICE u32 pair_of_codes(u32 codes) {
#ifdef HAS_BF16_PAIR_DIFFERENCE
  constexpr bool BOTH_AT_ONCE = same_type<To, f16> || is_nibble<T>;
#else
  constexpr bool BOTH_AT_ONCE = same_type<To, f16>;
#endif
  if constexpr (BOTH_AT_ONCE) {
    constexpr u32 POWER = same_type<To, f16> ? 0x6400 : 0x4300;  // 1024 or 128
    const u32 pair = select_bytes<0x5150 + FIRST * 0x0101>(codes, POWER);
    return pair_difference(To{}, pair, (POWER + BIAS) * 0x10001);
  } else {
    constexpr u32 POWER = 0x4b000000;  // 2^23
    const f32 low = bit_cast<f32>(select_bytes<0x7650 + FIRST>(codes, POWER));
    const f32 high = bit_cast<f32>(select_bytes<0x7651 + FIRST>(codes, POWER));
    return exact_pair(low - (0x1p23f + BIAS), high - (0x1p23f + BIAS));
  }
}

template <class T, int N, class Stored>
DEVICE Vec<T, N> items_of(const Stored& stored) {
  if constexpr (is_nibble<T>) return unpack(split_nibbles<T, N>(stored));
  else return unpack(stored);
}

// Items i and i + 1, which are fp8.
template <class T, int N>
DEVICE u32 pair_of_fp8(const Vec<T, N>& items, int i) {
#ifdef HAS_FP8_CONVERSIONS
  if constexpr (same_type<T, f8_e4m3> || same_type<T, f8_e5m2>) {
    const u32 pair = to_f16_pair(T{}, bit_cast<Vec<u16, N / 2>>(items)[i / 2]);
    if constexpr (same_type<Input, f16>) return pair;
    else return exact_pair(to_f32(f16{u16(pair)}), to_f32(f16{u16(pair >> 16)}));
  } else
#endif
    return exact_pair(to_f32(items[i]), to_f32(items[i + 1]));
}

// N elements of type T, each less OFFSET, which only bytes may have.
template <class T, int N, int OFFSET, class Stored>
DEVICE Pack<Input, N> as_input(const Stored& stored) {
  constexpr int BIAS = OFFSET - lowest<T>;
  if constexpr (same_type<T, Input>) {
    return stored;
  } else if constexpr (sizeof(Input) > 2) {
    const Vec<T, N> items = items_of<T, N>(stored);
    return pack_of(vec_of<N>([&](int i) { return convert<Input>(items[i]); }));
  } else if constexpr (!is_integer<T>) {
    const Vec<T, N> items = unpack(stored);
    return bit_cast<Pack<Input, N>>(
        vec_of<N / 2>([&](int i) { return pair_of_fp8(items, 2 * i); }));
  } else if constexpr (same_type<Input, s8>) {
    const auto codes = codes_of<T, N>(stored);
    const auto bytes = [&](int i) { return (codes[i] + (128 - BIAS) * 0x01010101u) ^ 0x80808080; };
    return bit_cast<Pack<Input, N>>(vec_of<N / 4>(bytes));
  } else {
    const auto codes = codes_of<T, N>(stored);
    return bit_cast<Pack<Input, N>>(vec_of<N / 2>([&](int i) {
      return i % 2 ? pair_of_codes<T, BIAS, 2>(codes[i / 2])
                   : pair_of_codes<T, BIAS, 0>(codes[i / 2]);
    }));
  }
}
