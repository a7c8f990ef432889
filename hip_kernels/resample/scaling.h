// Scaling: one axis of resampling, as taps.h needs it. Output o lies at
//
//   (o * input_step + origin) / output_step
//
// and takes the input at or before that or, if LINEAR, a blend of that one and the next. BACKWARD,
// each input gathers from the outputs that took it. Places are exact, so the two always agree.
#pragma once
#include "common/epilogue.h"
#include "windows/taps.h"

struct Scaling {
  Divisor results;
  Index sources;
  Divisor input_step;
  Divisor output_step;
  Index origin;
  Real unit;  // 1 / output_step

  static constexpr Index size = 0;  // only pooling numbers its taps

  // An output's place: this input, and `past` units more.
  struct Place {
    Index input, past;
  };

  DEVICE Place place(Index output) const {
    const Index inputs = BACKWARD ? results.value : sources;
    const Index signed_units = output * input_step.value + origin;
    const Index units = signed_units < 0 ? 0 : signed_units, input = output_step.divide(units);
    return {input, LINEAR && input < inputs - 1 ? units - input * output_step.value : 0};
  }

  // The weight that an output at this place gives its own input, or the `next`.
  DEVICE Real weight(const Place& place, bool next) const {
    return place.past ? Real(next ? place.past : output_step.value - place.past) * unit : 1;
  }

  // The first output whose place is at or past this input.
  DEVICE Index first_output(Index input) const {
    const Index units = input * output_step.value - origin + input_step.value - 1;
    return input < 0 ? 0 : input_step.divide(units);
  }

  struct Inputs {
    const Scaling& axis;
    Place place;
    Index count;

    // Two taps are always neighbours, so that they can share an address.
    DEVICE Tap tap(Index k) const {
      const bool steps_back = LINEAR && place.input > 0 && !place.past;
      const Index next = k - steps_back;
      return {place.input - steps_back + k, next == 0 || place.past, axis.weight(place, next), 0};
    }
  };

  struct Outputs {
    const Scaling& axis;
    Index input, first, count;

    DEVICE Tap tap(Index k) const {
      const Index output = first + k < axis.sources ? first + k : axis.sources - 1;
      const Place place = axis.place(output);
      const bool next = LINEAR && place.input != input;
      return {output, k < count && (!next || place.past), axis.weight(place, next), 0};
    }
  };

  template <bool FIXED>
  DEVICE auto window(Index result) const {
    if constexpr (BACKWARD) {
      const Index first = first_output(result - LINEAR), end = first_output(result + 1);
      return Outputs{*this, result, first, (end < sources ? end : sources) - first};
    } else {
      return Inputs{*this, place(result), 1 + (LINEAR && sources > 1)};
    }
  }
};

struct Args {
  Source source;  // x or dy
  Result result;
  Epilogue epilogue;
  Grid grid;
  Scaling width;
  Scaling height;
  Scaling depth;
};
