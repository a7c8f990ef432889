// The steps of one layer of an RNN (cells.h), in its directions, forward or BACKWARD.
//
// A block takes ROWS rows and UNITS units of one direction, with a thread for each unit of each
// row. A turn is a stage of a step: the block multiplies (recurrence.h), and then each thread
// applies the cell and leaves its part of the next turn's operand. There is one step more than the
// sequence has. Forward the first only takes in the state, and backward the last only gives it.
//
// A launch does one turn, and reads the weights once for each ROWS rows. If the block has ALL_UNITS,
// it needs nothing of the others, and does all the turns with its operand in shared memory.
#include "rnn/cells.h"
#include "rnn/recurrence.h"
#include "rnn/sequences.h"

// Each is the directions' rows by the units.
struct States {
  InitialH initial_h;
  InitialC initial_c;
  FinalH final_h;
  FinalC final_c;
  Carried carried;  // from one launch to the next. It has all the h, and then all the c
};

// Each is the directions' lines by the units, of one gate after another.
struct History {
  GateValues gates;
  Memo memo;
  Before before;
  OfX of_x;
  OfS of_s;
};

struct Args {
  Sequences sequences;
  States states;
  History history;
  Y y;                // or dy: lines by units
  Weights weights;    // directions by gates by units by k. Backward, the units come before the gates
  Operands operands;  // two steps', in turn: directions by rows by slots by k
  Bias bias;
  OtherBias other_bias;  // of the second direction
  Real alpha;
  Index hidden;
  Index padded;
  Index directions;
  Index reversed;         // whether the first direction goes from right to left
  Index direction_units;  // in y, from one direction to the next
  Divisor unit_groups;
  Divisor row_groups;
  Index tiles;
  u64 turn;
};

// An operand's parts: forward h and r h, and backward the gates.
constexpr int SLOTS = BACKWARD ? GATES : STAGES;

struct Memory {
  Recurrence recurrence;
  alignas(32) Input operand[ALL_UNITS ? ROWS * SLOTS * UNITS : 1];
};

template <class AView>
DEVICE Real read(const AView& view, At at) { return view.template read<1>(at)[0]; }
template <class AView>
DEVICE void write(const AView& view, At at, Real value) { view.write(at, Vec<Real, 1>{{value}}); }

// One thread's work. If its unit or row is not `real`, it reads the last one's and writes nothing.
struct Worker {
  const Args& a;
  Memory& memory;
  Index direction, first_row, first_unit;
  const u32 own_row = threadIdx.x / UNITS % ROWS, own_unit = threadIdx.x % UNITS;
  const bool has_row = threadIdx.x < ROWS * UNITS && first_row + own_row < a.sequences.batch;
  const bool real = has_row && first_unit + own_unit < a.hidden;
  const Index row = math::smaller(first_row + Index(own_row), a.sequences.batch - 1);
  const Index unit = math::smaller(first_unit + Index(own_unit), a.hidden - 1);
  const Index length = a.sequences.length(row);
  const Gates bias = vec_of<GATES>([&](int g) {
    const Real first = a.bias.get(g * a.hidden + unit), other = a.other_bias.get(g * a.hidden + unit);
    return math::pick(direction == 0, first, other);
  });
  State state;

  DEVICE At in_state(int part = 0) const {
    return {(part * a.directions + direction) * a.sequences.batch + row, unit};
  }

  DEVICE void take_state(bool first) {
    const States& s = a.states;
    if (first) state = {read(s.initial_h, in_state()), read(s.initial_c, in_state())};
    else state = {read(s.carried, in_state()), CELL == LSTM ? read(s.carried, in_state(1)) : 0};
  }

  DEVICE void leave_state(bool last) const {
    if (!real) return;
    write(a.states.carried, in_state(), state.h);
    if constexpr (CELL == LSTM) write(a.states.carried, in_state(1), state.c);
    if (last) write(a.states.final_h, in_state(), state.h);
    if (last) write(a.states.final_c, in_state(), state.c);
  }

  // The block's rows of the operand that this step leaves.
  template <class AView>
  DEVICE Input* operand(const AView& operands, Index step) const {
    if constexpr (ALL_UNITS) return memory.operand;
    else {
      const Index rows = ((step & 1) * a.directions + direction) * a.sequences.batch + first_row;
      return operands.address(rows * SLOTS * a.padded);
    }
  }

  DEVICE void leave_operand(Index step, int slot, Real value) const {
    Input* own = operand(a.operands, step) + (own_row * SLOTS + slot) * a.padded + first_unit;
    if (has_row) own[own_unit] = convert<Input>(math::pick(real, value, Real(0)));
  }

  template <int STAGE>
  DEVICE void multiply(Index step) const {
    constexpr int FIRST = FIRST_GATE<STAGE>, COUNT = STAGE_GATES<STAGE>;
    const Index padded = a.padded, gate = BACKWARD ? padded : a.hidden * padded;
    const Index pitch = BACKWARD ? GATES * padded : padded;
    const Index start = direction * GATES * a.hidden * padded + FIRST * gate + first_unit * pitch;
    const Input* rows = operand(a.operands, step + STAGE + 1) + (BACKWARD ? FIRST : STAGE) * padded;
    const Index depth = step + STAGE == 0 ? 0 : BACKWARD ? COUNT * padded : padded;
    memory.recurrence.multiply<BACKWARD ? 1 : COUNT>(
        {rows, SLOTS * padded, math::smaller<Index>(ROWS, a.sequences.batch - first_row)},
        {a.weights.address(start), pitch, a.hidden - first_unit}, gate, depth);
  }

  DEVICE Real total(int g) const { return memory.recurrence.total(g, own_row, own_unit); }

  // What does not depend on the product is loaded before it.
  template <int STAGE>
  DEVICE void turn(Index step) {
    const Index steps = a.sequences.steps, number = BACKWARD ? steps - 1 - step : step - 1;
    const Index time = number < 0 ? 0 : direction != a.reversed ? steps - 1 - number : number;
    const Index line = a.sequences.line(time, row);
    const At at = {direction * steps * a.sequences.batch + line, unit};
    const At in_y = {line, direction * a.direction_units + unit};
    Kept kept = {};
    Real dy = 0;
    if (number >= 0) {
      kept.gates = vec_of<GATES>([&](int g) { return read(a.history.gates, of_gate(at, g)); });
      if constexpr (BACKWARD) {
        kept.memo = read(a.history.memo, at);
        kept.h = read(a.history.before, at);
        dy = read(a.y, in_y);
      }
    }
    multiply<STAGE>(step);
    shared_memory_barrier();
    const bool stores = real && number >= 0, active = number >= 0 && time < length;
    if constexpr (BACKWARD) backward<STAGE>(step, kept, dy, at, stores, active);
    else forward<STAGE>(step, kept, at, in_y, stores, active);
  }

  DEVICE At of_gate(At at, int g) const { return {at.outer, g * a.hidden + at.inner}; }

  template <int STAGE>
  DEVICE void forward(Index step, Kept kept, At at, At in_y, bool stores, bool active) {
    constexpr int FIRST = FIRST_GATE<STAGE>, COUNT = STAGE_GATES<STAGE>;
    constexpr bool LAST = STAGE == STAGES - 1;
    Gates s = bias;
    UNROLLED for (int g = 0; g < COUNT; ++g) s[FIRST + g] += total(g);
    const State before = state;
    advance<STAGE>(state, kept, s, a.alpha);
    state = {math::pick(active, state.h, before.h), math::pick(active, state.c, before.c)};
    const Real memo = math::pick(active, kept.memo, Real(0));
    leave_operand(step, LAST ? 0 : 1, LAST ? state.h : memo);
    if (!stores) return;
    if constexpr (TRAINING || !LAST) {
      UNROLLED for (int g = FIRST; g < FIRST + COUNT; ++g) {
        write(a.history.gates, of_gate(at, g), kept.gates[g]);
      }
    }
    if constexpr (STAGE == 0) write(a.history.memo, at, memo);
    if constexpr (STAGE == 0) write(a.history.before, at, before.h);
    if constexpr (LAST) write(a.y, in_y, math::pick(active, state.h, Real(0)));
  }

  template <int STAGE>
  DEVICE void backward(Index step, const Kept& kept, Real dy, At at, bool stores, bool active) {
    if constexpr (STAGE == 0) state.h += total(0);
    const State before = state;
    const GateGradients d = retreat<STAGE>(state, kept, STAGE == 0 ? dy : total(0), a.alpha);
    state = {math::pick(active, state.h, before.h), math::pick(active, state.c, before.c)};
    UNROLLED for (int g = 0; g < GATES; ++g) {
      if (STAGES == 2 && (g == 0) != (STAGE == 1)) continue;  // r's gradient is the second stage's
      leave_operand(step, g, math::pick(active, d.of_s[g], Real(0)));
      if (!stores) continue;
      write(a.history.of_x, of_gate(at, g), math::pick(active, d.of_x[g], Real(0)));
      write(a.history.of_s, of_gate(at, g), math::pick(active, d.of_s[g], Real(0)));
    }
  }
};

KERNEL recur(const Args a) {
  Memory& memory = shared_memory<Memory>();
  const Index turns = (a.sequences.steps + 1) * STAGES;
  const Index first = ALL_UNITS ? 0 : Index(a.turn), end = ALL_UNITS ? turns : first + 1;
  NO_UNROLL for (Index tile = blockIdx.x; tile < a.tiles; tile += gridDim.x) {
    Index direction = tile;
    const Index first_unit = ALL_UNITS ? 0 : take_digit(direction, a.unit_groups) * UNITS;
    const Index first_row = take_digit(direction, a.row_groups) * ROWS;
    Worker worker{a, memory, direction, first_row, first_unit};
    worker.take_state(first == 0);
    NO_UNROLL for (Index turn = first; turn < end; ++turn) {
      if (turn % STAGES == 0) worker.turn<0>(turn / STAGES);
      else worker.turn<STAGES - 1>(turn / STAGES);
      if constexpr (ALL_UNITS || OVERSIZED) shared_memory_barrier();
      if constexpr (!ALL_UNITS) break;
    }
    worker.leave_state(end == turns);
    if constexpr (!OVERSIZED) break;
  }
}
