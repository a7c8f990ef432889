// Sequences: where a batch's steps lie. A line is one step of one row.
#pragma once
#include "common/view.h"

struct Sequences {
  Index steps;
  Index batch;
  Index step_lines;  // lines from one step to the next
  Index row_lines;
  Lengths lengths;

  DEVICE Index line(Index time, Index row) const { return time * step_lines + row * row_lines; }
  DEVICE Index length(Index row) const {
    if constexpr (present<Lengths>) return of(lengths, row);
    else return steps;
  }

  template <class List>
  DEVICE static Index of(const List& list, Index row) { return list.element({0, row}); }
};
