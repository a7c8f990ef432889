// Span: the results that one thread of a direct kernel works on, and the sources under them.
//
// They are SPAN positions along the axis SLIDES, in a pack of VEC planes. A plane is a channel of
// an image. Packs lie ACROSS the planes if those are side by side in the source or the result, and
// else are of one. If they are so in both, neighbouring threads take the PACKS_FIRST, and else
// neighbouring pixels. The positions are adjacent, so that their windows share their loads, unless
// the span is INTERLEAVED with its neighbours', so that those load adjacent sources.
#pragma once
#include "convolution/geometry.h"
#include "convolution/quantized.h"

using Values = Vec<Real, VEC>;

// The axes besides, which loops count through. One that the problem lacks has a single tap.
constexpr int NEAR = SLIDES == 0 ? 1 : 0, FAR = SLIDES == 2 ? 1 : 2;

DEVICE At at_pixel(Index plane, Index pixel) { return ACROSS ? At{pixel, plane} : At{plane, pixel}; }

// One pack of planes of an array, at any pixel.
template <class AView>
struct Planes {
  // Their address is then worked out once. NVIDIA's compiler would do so in each access's branch.
  static constexpr bool HAS_ADDRESS = AView::IS_VECTOR && AView::PER_BYTE == 1;
  using Loaded = PackOf<AView, VEC>;

  AView view;
  Index plane;

  DEVICE static Planes of(AView whole, Index plane) {
    if constexpr (HAS_ADDRESS) whole.data = pinned(whole.address(at_pixel(plane, 0)));
    return {whole, HAS_ADDRESS ? 0 : plane};
  }

  // If it is not wanted, the pixel may be any number, and `masked` turns the pack into zeros.
  DEVICE Loaded load(Index pixel, bool wanted) const {
    if constexpr (BRANCH_FREE_LOADS || !HAS_ADDRESS) {
      return view.template load<VEC>(at_pixel(plane, wanted ? pixel : 0));
    } else {
      Loaded pack = {};
      if (wanted) pack = view.template load<VEC>(at_pixel(0, pixel));
      return pack;
    }
  }
  DEVICE static Loaded masked(Loaded pack, bool wanted) {
    if constexpr (BRANCH_FREE_LOADS || !HAS_ADDRESS) {
      UNROLLED for (auto& word : pack.words) word = wanted ? word : 0;
    }
    return pack;
  }

  DEVICE void store(Index pixel, const Loaded& pack) const {
    view.store(at_pixel(HAS_ADDRESS ? 0 : plane, pixel), pack);
  }
};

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
  Index sources;  // that there are along it: none if the other axes lead into the padding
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
    return first_pixel + distance(e) * (SLIDES ? axes[SLIDES].result_pitch : 1);
  }

  // For the taps with these numbers along the three axes.
  DEVICE Start start(Index plane, Index sliding, Index near, Index far) const {
    Start found = {plane, 0, windows[SLIDES].source + sliding * STEP, axes[SLIDES].sources};
    UNROLLED for (int a = 0; a < RANK; ++a) {
      if (a == SLIDES) continue;
      const Index source = windows[a].source + (a == NEAR ? near : far) * axes[a].step;
      found.pixel += source * axes[a].source_pitch;
      found.sources = axes[a].has_source(source) ? found.sources : 0;
    }
    return found;
  }
};

// The sources under TAPS taps of all of a span's windows.
template <class Source>
struct Sources {
  static constexpr int LOADS = SHARES_LOADS ? (SPAN - 1) * STRIDE + TAPS : SPAN * TAPS;
  using Own = Planes<decltype(Source::values)>;

  Start start;
  Vec<typename Own::Loaded, LOADS> loaded;

  DEVICE void load(const Source& array, const Span& span, const Start& from) {
    start = from;
    const Own planes = Own::of(array.values, start.plane);
    UNROLLED for (int i = 0; i < LOADS; ++i) loaded[i] = planes.load(pixel(span, i), has(span, i));
    settle(start.source);  // or AMD keeps each load's `has` in two scalar registers
  }

  // Calls use(e, t, values) for tap t of the span's position e. Each load is converted once.
  template <class Use>
  DEVICE void each(const Source& array, const Span& span, Use use) const {
    UNROLLED for (int i = 0; i < LOADS; ++i) {
      const Values values = real(array, span, i);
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

  DEVICE Index source(const Span& span, int i) const {
    if constexpr (SHARES_LOADS) return start.source + i - (STEP < 0 ? TAPS - 1 : 0);
    else return start.source + i / TAPS * span.gap * STRIDE + Index(i % TAPS) * STEP;
  }
  DEVICE bool has(const Span& span, int i) const {
    return Unsigned<sizeof(Index)>(source(span, i)) < Unsigned<sizeof(Index)>(start.sources);
  }
  DEVICE Index pixel(const Span& span, int i) const {
    return start.pixel + source(span, i) * (SLIDES ? span.axes[SLIDES].source_pitch : 1);
  }

  DEVICE Values real(const Source& array, const Span& span, int i) const {
    const bool inside = has(span, i);
    const At at = at_pixel(start.plane, inside ? pixel(span, i) : 0);
    const Values values = array.real(Own::masked(loaded[i], inside), at);
    if constexpr (Source::IS_PLAIN) return values;
    else return vec_of<VEC>([&](int v) { return math::pick(inside, values[v], Real(0)); });
  }
};

// A source that is all ones, under one tap.
struct Ones {};

template <>
struct Sources<Ones> {
  DEVICE void load(Ones, const Span&, const Start&) {}

  template <class Use>
  DEVICE void each(Ones, const Span&, Use use) const {
    UNROLLED for (int e = 0; e < SPAN; ++e) use(e, 0, Number{1}.read<VEC>({}));
  }
};
