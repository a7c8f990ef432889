// The cells' formulas for one unit, forward and backward, with PyTorch's order of gates.
//
// With x for a gate's projection of the input, and s for that of h, each with its bias:
//
//   TANH, RELU, LOGISTIC   h' = activation(x + s)
//   LSTM                   c' = f c + i g,  h' = o tanh(c'),  where g = tanh(x + s)
//   GRU                    h' = (1 - z) n + z h,  where n = tanh(x + r s)
//   VANILLA_GRU            the same, but n = tanh(x + s), and its s projects r h
//
// The other gates are the logistic function of x + s. A stage is a product and the formulas that
// follow it. Only VANILLA_GRU has two, since its n waits for every unit's r.
#pragma once
#include "common/algorithms.h"
#include "common/vec.h"

enum { TANH, RELU, LOGISTIC, LSTM, GRU, VANILLA_GRU };
constexpr int STAGES = CELL == VANILLA_GRU ? 2 : 1;

// The gates whose weights a stage multiplies by.
template <int STAGE>
constexpr int FIRST_GATE = 2 * STAGE;
template <int STAGE>
constexpr int STAGE_GATES = STAGES == 1 ? GATES : 2 - STAGE;

using Gates = Vec<Real, GATES>;

// Backward, these are the gradients of h and c, less what the next product adds.
struct State {
  Real h, c;
};

// What the forward pass keeps of a step.
struct Kept {
  Gates gates;  // activated, except RELU's
  Real memo;    // c for LSTM, the last gate's s for GRU, and r h for VANILLA_GRU
  Real h;       // before the step
};

// `kept.gates` comes with the projections x of those that are not yet activated.
template <int STAGE>
DEVICE void advance(State& state, Kept& kept, const Gates& s, Real alpha) {
  Gates& g = kept.gates;
  if constexpr (CELL == LSTM) {
    UNROLLED for (int i = 0; i < GATES; ++i) {
      g[i] = i == 2 ? math::tanh(g[i] + s[i]) : sigmoid(g[i] + s[i]);
    }
    kept.memo = state.c;
    state.c = g[1] * state.c + g[0] * g[2];
    state.h = g[3] * math::tanh(state.c);
  } else if constexpr (CELL == GRU || CELL == VANILLA_GRU) {
    if constexpr (STAGE == 0) {
      UNROLLED for (int i = 0; i < 2; ++i) g[i] = sigmoid(g[i] + s[i]);
      kept.memo = CELL == GRU ? s[2] : g[0] * state.h;
    }
    if constexpr (STAGE == STAGES - 1) {
      g[2] = math::tanh(g[2] + (CELL == GRU ? g[0] * s[2] : s[2]));
      state.h = (1 - g[1]) * g[2] + g[1] * state.h;
    }
  } else if constexpr (CELL == RELU) {
    g[0] += s[0];
    state.h = eltwise_relu::of(g[0], alpha, 0);
  } else {
    state.h = g[0] = CELL == TANH ? math::tanh(g[0] + s[0]) : sigmoid(g[0] + s[0]);
  }
}

// The gradients of the gates' x, and of their s.
struct GateGradients {
  Gates of_x, of_s;
};

// `incoming` is dy in the first stage, and the gradient of r h in the second.
template <int STAGE>
DEVICE GateGradients retreat(State& state, const Kept& kept, Real incoming, Real alpha) {
  const Gates& g = kept.gates;
  const auto logistic_slope = [&](int i) { return g[i] * (1 - g[i]); };
  const auto tanh_slope = [](Real y) { return 1 - y * y; };
  const Real dh = state.h + incoming;
  Gates d = {};
  if constexpr (STAGE == 1) {
    d[0] = incoming * kept.h * logistic_slope(0);
    state.h += incoming * g[0];
  } else if constexpr (CELL == LSTM) {
    const Real squashed = math::tanh(g[1] * kept.memo + g[0] * g[2]);
    const Real dc = state.c + dh * g[3] * tanh_slope(squashed);
    d = {{dc * g[2] * logistic_slope(0), dc * kept.memo * logistic_slope(1),
          dc * g[0] * tanh_slope(g[2]), dh * squashed * logistic_slope(3)}};
    state = {0, dc * g[1]};
  } else if constexpr (CELL == GRU || CELL == VANILLA_GRU) {
    d[2] = dh * (1 - g[1]) * tanh_slope(g[2]);
    d[1] = dh * (kept.h - g[2]) * logistic_slope(1);
    state.h = dh * g[1];
  } else {
    const Real of_relu = g[0] > 0 ? 1 : alpha;
    d[0] = dh * (CELL == RELU ? of_relu : CELL == TANH ? tanh_slope(g[0]) : logistic_slope(0));
    state.h = 0;
  }
  Gates of_s = d;
  if constexpr (CELL == GRU) {
    of_s[0] = d[0] = d[2] * kept.memo * logistic_slope(0);
    of_s[2] *= g[0];
  }
  return {d, of_s};
}
