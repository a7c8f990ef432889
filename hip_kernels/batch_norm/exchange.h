// What processes that each have part of a batch send to each other for a channel.
#pragma once
#include "common/view.h"

// A table has a column for each channel, and a row for each field of each struct.
template <class Table, class Struct>
DEVICE void write_sent(const Table& table, Index channel, const Struct& sent) {
  constexpr int FIELDS = sizeof(Struct) / sizeof(Real);
  const auto fields = bit_cast<Vec<Real, FIELDS>>(sent);
  UNROLLED for (int i = 0; i < FIELDS; ++i) table.write({i, channel}, Vec<Real, 1>{{fields[i]}});
}

template <class Struct, class Table>
DEVICE Struct read_sent(const Table& table, Index channel, Index number = 0) {
  constexpr int FIELDS = sizeof(Struct) / sizeof(Real);
  const Index first = number * FIELDS;
  const auto field = [&](int i) { return table.template read<1>({first + i, channel})[0]; };
  return bit_cast<Struct>(vec_of<FIELDS>(field));
}
