// Span: the results that one thread of a direct kernel works on, and the sources under them.
//
// They are SPAN positions along the axis SLIDES, in a pack of VEC planes. A plane is a channel of
// an image. Packs lie ACROSS the planes if those are side by side in memory, and else are of one.
// The positions are adjacent, so that their windows share their loads, unless the span is
// INTERLEAVED with its neighbours', so that those load adjacent sources.
#pragma once
#include "convolution/geometry.h"
#include "convolution/quantized.h"

using Values = Vec<Real, VEC>;

// The axes besides, which loops count through. One that the problem lacks has a single tap.
constexpr int NEAR = SLIDES == 0 ? 1 : 0, FAR = SLIDES == 2 ? 1 : 2;

DEVICE At at_pixel(Index plane, Index pixel) { return ACROSS ? At{pixel, plane} : At{plane, pixel}; }

DEVICE Values plus_product(const Values& sum, const Values& a, const Values& b) {
  return vec_of<VEC>([&](int i) -> Real {
    if constexpr (same_type<Real, s64>) return Modular(sum[i]) + Modular(a[i]) * Modular(b[i]);
    else return math::fma(Float(a[i]), Float(b[i]), Float(sum[i]));
  });
}

// Where the sources of some taps along the sliding axis start.
struct Start {
  Index plane;
  Index pixel;   // by the other axes
  Index source;  // along the sliding axis
  bool inside;
};

struct Span {
  const Geometry& axes;
  Index gap;  // between its positions
  Index first_result = 0, first_pixel = 0;
  Vec<Window, 3> windows = {{{0, 0, 1}, {0, 0, 1}, {0, 0, 1}}};

  // Takes its digits from `number`. Along each axis, they count phases and then positions or spans.
  DEVICE Span(const Geometry& geometry, Index spans, Index& number)
      : axes(geometry), gap(INTERLEAVED ? spans : 1) {
    UNROLLED for (int a = 0; a < RANK; ++a) {
      Index position = take_digit(number, axes[a].positions);
      const Index phase = PHASED ? take_digit(position, axes[a].period) : 0;
      if (a == SLIDES && !INTERLEAVED) position *= SPAN;
      windows[a] = axes[a].window(phase);
      windows[a].source += position * axes[a].stride;
      const Index result = axes[a].result(position, phase);
      if (a == SLIDES) first_result = result;
      first_pixel += result * axes[a].result_pitch;
    }
  }

  DEVICE Index distance(int e) const { return axes[SLIDES].result(e * gap, 0); }
  DEVICE bool has(int e) const { return first_result + distance(e) < axes[SLIDES].results; }
  DEVICE Index pixel(int e) const {
    return has(e) ? first_pixel + distance(e) * axes[SLIDES].result_pitch : 0;
  }

  // For the taps with these numbers along the three axes.
  DEVICE Start start(Index plane, Index sliding, Index near, Index far) const {
    Start found = {plane, 0, windows[SLIDES].source + sliding * STEP, true};
    UNROLLED for (int a = 0; a < RANK; ++a) {
      if (a == SLIDES) continue;
      const Index source = windows[a].source + (a == NEAR ? near : far) * axes[a].step;
      found.pixel += source * axes[a].source_pitch;
      found.inside &= axes[a].has_source(source);
    }
    return found;
  }
};

// The sources under TAPS taps of all of a span's windows.
template <class Source>
struct Sources {
  static constexpr int LOADS = SHARES_LOADS ? (SPAN - 1) * STRIDE + TAPS : SPAN * TAPS;

  Start start;
  Vec<typename Source::template Loaded<VEC>, LOADS> loaded;

  DEVICE void load(const Source& array, const Span& span, const Start& from) {
    start = from;
    UNROLLED for (int i = 0; i < LOADS; ++i) {
      loaded[i] = array.template load<VEC>(at(span, i), has(span, i));
    }
  }

  DEVICE Index source(const Span& span, int i) const {
    if constexpr (SHARES_LOADS) return start.source + i - (STEP < 0 ? TAPS - 1 : 0);
    else return start.source + i / TAPS * span.gap * STRIDE + Index(i % TAPS) * STEP;
  }
  DEVICE bool has(const Span& span, int i) const {
    return start.inside & span.axes[SLIDES].has_source(source(span, i));
  }
  DEVICE At at(const Span& span, int i) const {
    const Index pitch = SLIDES ? span.axes[SLIDES].source_pitch : 1;
    const bool stray = !Source::SKIPS_LOADS && !has(span, i);
    return at_pixel(start.plane, stray ? 0 : start.pixel + source(span, i) * pitch);
  }

  // Calls use(e, t, values) for tap t of the span's position e. Each load is converted once.
  template <class Use>
  DEVICE void each(const Source& array, const Span& span, Use use) const {
    UNROLLED for (int i = 0; i < LOADS; ++i) {
      const Values values = array.template real<VEC>(loaded[i], at(span, i), has(span, i));
      if constexpr (SHARES_LOADS) {
        UNROLLED for (int e = 0; e < SPAN; ++e) {
          const int t = i - e * STRIDE;
          if (t >= 0 && t < TAPS) use(e, STEP < 0 ? TAPS - 1 - t : t, values);
        }
      } else {
        use(i / TAPS, i % TAPS, values);
      }
    }
  }
};
