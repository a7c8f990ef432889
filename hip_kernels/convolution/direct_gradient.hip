// The gradient of the weights of direct.hip's convolution, or with a Source of Ones, of a bias:
//
//   dweights[filter][tap, channel] = sum over positions of dy[position][filter] * source
//
// A column is a pack of filters and a patch of their weights: ROWS rows of TAPS taps. A block takes
// LANES columns over one part of the spans (span.h), and then totals its threads' sums. Reads dy
// and the source once for each patch, from the caches after the first.
#include "convolution/partial.h"
#include "convolution/span.h"
#include "reductions/column_table.h"

struct Args {
  Source source;  // its planes count dy's channels, then those of their group, then images
  Gradient dy;
  Y y;
  Partial partial;
  Geometry axes;
  Divisor packs;
  Divisor patches;
  Divisor rounds;    // of taps along the sliding axis
  Divisor bands;     // of rows along the near axis
  Divisor channels;  // of a group of the source
  Index columns;
  Divisor column_tiles;
  Index spans;  // along the sliding axis
  Index all_spans;
  Index part_spans;
  Index tiles;
};

struct Column {
  Index filter, channel, sliding, near, far;

  // One past the end stands for the last, whose sums are not stored.
  DEVICE Column(const Args& a, Index number) {
    number = math::smaller(number, a.columns - 1);
    const Index low = take_digit(number, PACKS_FIRST ? a.packs : a.patches);
    filter = (PACKS_FIRST ? low : number) * VEC;
    far = PACKS_FIRST ? number : low;
    sliding = take_digit(far, a.rounds) * TAPS;
    near = take_digit(far, a.bands) * ROWS;
    channel = take_digit(far, a.channels);
  }
};

using Patch = Vec<Vec<Values, TAPS>, ROWS>;

DEVICE void add_span(Patch& sums, const Args& a, const Column& column, Index number) {
  Span span(a.axes, a.spans, number);
  const Index image = number, filters = a.packs.value * VEC;
  const Index plane = (image * a.channels.value + column.channel) * filters + column.filter;
  const auto planes = Planes<Gradient>::of(a.dy, image * filters + column.filter);
  const auto loaded = vec_of<SPAN>([&](int e) { return planes.load(span.pixel(e), span.has(e)); });
  Sources<Source> rows[ROWS];
  UNROLLED for (int r = 0; r < ROWS; ++r) {
    rows[r].load(a.source, span, span.start(plane, column.sliding, column.near + r, column.far));
  }
  settle(span.first_result);  // or AMD keeps each `has` in scalar registers meanwhile
  issue_loads();
  const auto dy = vec_of<SPAN>([&](int e) { return widen(loaded[e]); });
  UNROLLED for (int r = 0; r < ROWS; ++r) {
    rows[r].each(a.source, span, [&](int e, int t, const Values& values) {
      if (span.has(e)) sums[r][t] = plus_product(sums[r][t], values, dy[e]);
    });
  }
}

KERNEL correlate_directly(const Args a) {
  auto& table = shared_memory<ColumnTable<LANES, Real, VEC>>();
  NO_UNROLL for (Index tile = blockIdx.x; tile < a.tiles; tile += gridDim.x) {
    Index part = tile;
    const Index first_column = take_digit(part, a.column_tiles) * LANES;
    const Column column(a, first_column + Index(threadIdx.x % LANES));
    const Index begin = part * a.part_spans, end = math::smaller(begin + a.part_spans, a.all_spans);
    Patch sums = {};
    NO_UNROLL for (Index i = begin + Index(threadIdx.x / LANES); i < end; i += THREADS / LANES) {
      add_span(sums, a, column, i);
    }
    // Each sum's turn comes by moving the rest down, so that this loop need not be unrolled.
    NO_UNROLL for (int i = 0; i < ROWS * TAPS; ++i) {
      table.reduce(sums[0][0], Add{}, [&](int item, Real total) {
        const Column own(a, first_column + item / VEC);
        const Index sliding = own.sliding + i % TAPS;
        if (first_column + item / VEC >= a.columns || sliding >= a.axes[SLIDES].size) return;
        const Index tap = sliding * a.axes[SLIDES].tap_pitch + own.far * a.axes[FAR].tap_pitch +
                          (own.near + i / TAPS) * a.axes[NEAR].tap_pitch;
        const At at = {own.filter + item % VEC, tap * a.channels.value + own.channel};
        if (a.partial.rows) Part<>{a.partial, part}.store(at, pack_of(Vec<Real, 1>{{total}}));
        else a.y.write(at, Vec<Real, 1>{{total}});
      });
      UNROLLED for (int n = 1; n < ROWS * TAPS; ++n) {
        sums[(n - 1) / TAPS][(n - 1) % TAPS] = sums[n / TAPS][n % TAPS];
      }
    }
    if constexpr (!OVERSIZED) break;
  }
}
