// An IndexMap turns an index that counts through several of an array's axes into an offset.
// core/axes.py derives the maps, and core/encoding.py encodes them.
#pragma once

// Divides non-negative numbers by a multiplication and a shift.
struct Divisor {
  Index value;
  Index multiplier;
  Index shift;

  DEVICE Index divide(Index n) const {
    using Bits = Unsigned<sizeof(Index)>;
    return Index((multiply_high(Bits(n), Bits(multiplier)) + Bits(n)) >> shift);
  }
};

// Removes the lowest digit of a mixed-radix number, and gives it.
DEVICE Index take_digit(Index& number, const Divisor& radix) {
  const Index whole = number;
  number = radix.divide(whole);
  return whole - number * radix.value;
}

// Reads an index as a mixed-radix number, lowest digit first, and weighs each digit by its stride.
template <int DIGITS, bool UNIT_STRIDE>
struct IndexMap {
  Index stride;
  Divisor radix;
  IndexMap<DIGITS - 1, false> higher;

  DEVICE Index operator()(Index index) const {
    const Index carry = radix.divide(index);
    return (index - carry * radix.value) * (UNIT_STRIDE ? 1 : stride) + higher(carry);
  }
};

template <bool UNIT_STRIDE>
struct IndexMap<1, UNIT_STRIDE> {
  Index stride;

  DEVICE Index operator()(Index index) const { return UNIT_STRIDE ? index : index * stride; }
};

// For layout blocks and quantization groups that the index's digits do not line up with. The base
// steps along such an axis as if it had no blocks, and each term corrects that once for every block
// that has passed.
template <class Base, class Coordinate, int TERMS>
struct BlockedMap {
  Base base;
  struct Term {
    Coordinate coordinate;
    Divisor block;
    Index jump;
  } terms[TERMS];

  DEVICE Index operator()(Index index) const {
    Index offset = base(index);
    UNROLLED for (int t = 0; t < TERMS; ++t) {
      offset += terms[t].block.divide(terms[t].coordinate(index)) * terms[t].jump;
    }
    return offset;
  }
};
