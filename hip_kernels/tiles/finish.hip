// Finishes a product whose sums are in scratch: y = output(sum of the parts), added in order.
//
// A thread takes a pack of VEC adjacent columns. Reads the parts once and writes y once.
#include "tiles/output.h"

struct Args {
  Output output;
  Parts parts;  // parts by all of the result's elements, row-major
  Index part_count;
  Index count;
  Divisor columns;
};

KERNEL finish_product(const Args a) {
  const Index tiles = (a.count / VEC + THREADS - 1) / THREADS;
  for (Index tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    const Index first = (tile * THREADS + threadIdx.x) * VEC;
    if (first >= a.count) return;
    Vec<Real, VEC> total = {};
    NO_UNROLL for (Index part = 0; part < a.part_count; part += UNROLL) {
      const auto packs = vec_of<UNROLL>([&](int u) {
        return a.parts.load<VEC>({part + u < a.part_count ? part + u : part, first});
      });
      issue_loads();
      UNROLLED for (int u = 0; u < UNROLL; ++u) {
        const Vec<Real, VEC> more = total + widen(packs[u]);
        total = vec_of<VEC>(
            [&](int i) { return math::pick(part + u < a.part_count, more[i], total[i]); });
      }
    }
    const Index row = a.columns.divide(first);
    const At at = {row, first - row * a.columns.value};
    a.output.store(at, a.output.result(at, total));
  }
}
