// A convolution or its transpose (geometry.h) with few channels in a group, by plain multiply-adds:
//
//   y[position][filter] = output(sum over channels and taps of source * weights)
//
// A thread takes a span (span.h), and goes through its taps TAPS at a time. Unless they are RAGGED,
// that divides their number. Reads the source once, besides what the caches serve, and writes y.
#include "convolution/span.h"
#include "tiles/output.h"

struct Args {
  Source source;    // its planes count y's channels, then those of their group, then images
  Weights weights;  // taps by y's channels and then those of their group
  Output output;
  Geometry axes;
  Divisor packs;
  Index channels;  // of a group of the source
  Index spans;     // along the sliding axis
  Index items;
};

DEVICE void add_taps(Vec<Values, SPAN>& sums, const Args& a, const Span& span, Index plane,
                     Index filter, Index near, Index far) {
  const Window& window = span.windows[SLIDES];
  const auto tap_along = [&](int axis, Index number) {
    return axis < RANK ? a.axes[axis].tap(span.windows[axis], number) * a.axes[axis].tap_pitch : 0;
  };
  const Index others = tap_along(NEAR, near) + tap_along(FAR, far);
  NO_UNROLL for (Index first = 0; first < window.taps; first += TAPS) {
    const auto exists = [&](int t) { return !RAGGED || first + t < window.taps; };
    const auto at = [&](int t) {
      return At{others + tap_along(SLIDES, exists(t) ? first + t : 0), filter};
    };
    const auto loaded = vec_of<TAPS>([&](int t) { return a.weights.values.load<VEC>(at(t)); });
    Sources<Source> sources;
    sources.load(a.source, span, span.start(plane, first, near, far));
    issue_loads();
    const auto weights = vec_of<TAPS>([&](int t) { return a.weights.real(loaded[t], at(t)); });
    sources.each(a.source, span, [&](int e, int t, const Values& values) {
      if (exists(t)) sums[e] = plus_product(sums[e], values, weights[t]);
    });
    if constexpr (ONE_ROUND) break;
  }
}

KERNEL convolve_directly(const Args a) {
  const Index filters = a.packs.value * VEC;
  NO_UNROLL for (Index tile = blockIdx.x; tile * THREADS < a.items; tile += gridDim.x) {
    Index rest = tile * THREADS + Index(threadIdx.x);
    if (rest >= a.items) return;
    Index filter = PACKS_FIRST ? take_digit(rest, a.packs) * VEC : 0;
    const Span span(a.axes, a.spans, rest);
    if constexpr (!PACKS_FIRST) filter = take_digit(rest, a.packs) * VEC;
    const Index image = rest;

    Vec<Values, SPAN> sums = {};
    NO_UNROLL for (Index c = 0; c < a.channels; ++c) {
      const Index plane = (image * a.channels + c) * filters + filter;
      NO_UNROLL for (Index far = 0; far < span.windows[FAR].taps; ++far) {
        NO_UNROLL for (Index near = 0; near < span.windows[NEAR].taps; ++near) {
          add_taps(sums, a, span, plane, c * filters + filter, near, far);
        }
      }
    }
    const Index plane = image * filters + filter;
    const auto results = vec_of<SPAN>([&](int e) {
      return a.output.result(at_pixel(plane, span.has(e) ? span.pixel(e) : 0), sums[e]);
    });
    const auto y = Planes<Y>::of(a.output.y, plane);
    UNROLLED for (int e = 0; e < SPAN; ++e) {
      if (span.has(e)) y.store(span.pixel(e), results[e]);
    }
    if constexpr (!OVERSIZED) break;
  }
}
