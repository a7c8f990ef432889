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

// Its place among the weights' taps, from its numbers in the span's windows.
DEVICE Index tap_of(const Span& span, Index sliding, Index near, Index far) {
  const auto along = [&](int axis, Index number) {
    const Sweep& sweep = span.axes[axis];
    return axis < RANK ? sweep.tap(span.windows[axis], number) * sweep.tap_pitch : 0;
  };
  return along(NEAR, near) + along(FAR, far) + along(SLIDES, sliding);
}

// Calls use(plane, filter, near, far) for each row of taps, with the source's plane and the
// weights' filter for its channel.
template <class Use>
DEVICE void each_row(const Args& a, const Span& span, Index image, Index filter, Use use) {
  const Index filters = a.packs.value * VEC;
  NO_UNROLL for (Index c = 0; c < a.channels; ++c) {
    NO_UNROLL for (Index far = 0; far < span.windows[FAR].taps; ++far) {
      NO_UNROLL for (Index near = 0; near < span.windows[NEAR].taps; ++near) {
        use((image * a.channels + c) * filters + filter, c * filters + filter, near, far);
      }
    }
  }
}

DEVICE void add_taps(Vec<Values, SPAN>& sums, const Args& a, const Span& span, Index plane,
                     Index filter, Index near, Index far) {
  const Window& window = span.windows[SLIDES];
  NO_UNROLL for (Index first = 0; first < window.taps; first += TAPS) {
    const auto exists = [&](int t) { return !RAGGED || first + t < window.taps; };
    const auto at = [&](int t) {
      return At{tap_of(span, exists(t) ? first + t : 0, near, far), filter};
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

// Each sum that is NaN becomes that of only the terms inside the source.
DEVICE void replace_nans(Vec<Values, SPAN>& sums, const Args& a, const Span& span, Index image,
                         Index filter) {
  // Each position's turn comes by rotating them, so that this loop need not be unrolled.
  NO_UNROLL for (int e = 0; e < SPAN; ++e) {
    Values again = {};
    each_row(a, span, image, filter, [&](Index plane, Index own, Index near, Index far) {
      NO_UNROLL for (Index t = 0; t < span.windows[SLIDES].taps; ++t) {
        const Start start = span.start(plane, t, near, far);
        const Index source = start.source + e * span.gap * STRIDE;
        if (source < 0 || source >= start.sources) continue;
        const At from = at_pixel(plane, start.pixel + source * span.axes[SLIDES].source_pitch);
        again = plus_product(again, a.source.read<VEC>(from),
                             a.weights.read<VEC>({tap_of(span, t, near, far), own}));
      }
    });
    const Values first = sums[0];
    UNROLLED for (int n = 1; n < SPAN; ++n) sums[n - 1] = sums[n];
    sums[SPAN - 1] =
        vec_of<VEC>([&](int i) { return math::pick(first[i] == first[i], first[i], again[i]); });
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
    each_row(a, span, image, filter, [&](Index plane, Index own, Index near, Index far) {
      add_taps(sums, a, span, plane, own, near, far);
    });
    if constexpr (SKIPS_OUTSIDE) {
      const Real all = sum(vec_of<SPAN>([&](int e) { return sum(sums[e]); }));
      if (all != all) replace_nans(sums, a, span, image, filter);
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
