// y = a + b in the lines that are within their rows' lengths, and 0 in the others. b may be Absent.
//
// A thread takes one element. Reads each array once and writes y once.
#include "rnn/sequences.h"

struct Args {
  Sequences sequences;
  A a;
  B b;
  Y y;
  Divisor width;
  Divisor rows;
  Index count;
};

KERNEL add_lines(const Args a) {
  for (Index tile = blockIdx.x; tile * THREADS < a.count; tile += gridDim.x) {
    Index time = tile * THREADS + Index(threadIdx.x);
    if (time >= a.count) return;
    const Index column = take_digit(time, a.width), row = take_digit(time, a.rows);
    const At at = {a.sequences.line(time, row), column};
    const Real total = a.a.read<1>(at)[0] + a.b.read<1>(at)[0];
    a.y.write(at, Vec<Real, 1>{{math::pick(time < a.sequences.length(row), total, Real(0))}});
  }
}
