// Maps turn an index that counts through several of an array's axes into an offset.
// core/axes.py derives them.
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

// Reads an index as a mixed-radix number, lowest digit first, and weighs each digit by its stride.
template <int DIGITS, bool UNIT_STRIDE>
struct Map {
  struct Digit {
    Index stride;
    Divisor radix;
  } digits[DIGITS];

  DEVICE Index operator()(Index index) const {
    Index offset = 0;
    UNROLL for (int d = 0; d < DIGITS; ++d) {
      const Index higher = d + 1 < DIGITS ? digits[d].radix.divide(index) : 0;
      const Index stride = UNIT_STRIDE && d == 0 ? 1 : digits[d].stride;
      offset += (index - higher * digits[d].radix.value) * stride;
      index = higher;
    }
    return offset;
  }
};

// For blocks and groups that the index's digits do not line up with. The base steps along such an
// axis as if it had no blocks, and each term corrects that once for every block that has passed.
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
    UNROLL for (int t = 0; t < TERMS; ++t) {
      offset += terms[t].block.divide(terms[t].coordinate(index)) * terms[t].jump;
    }
    return offset;
  }
};
