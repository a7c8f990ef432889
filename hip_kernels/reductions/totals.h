// Totals: one thread's running sums, products or extremes, for one segment or a pack of segments.
#pragma once
#include "common/view.h"
#include "reductions/team.h"

struct AddModular {
  DEVICE Real operator()(Modular a, Modular b) const { return a + b; }
};

struct MultiplyModular {
  DEVICE Real operator()(Modular a, Modular b) const { return a * b; }
};

// The total of no terms.
DEVICE Real identity(Add) { return 0; }
DEVICE Real identity(AddModular) { return 0; }
DEVICE Real identity(MultiplyModular) { return 1; }
DEVICE Real identity(Largest) { return math::bottom(); }
DEVICE Real identity(Smallest) { return math::top(); }

template <class Combine, int SEGMENTS>
class Totals {
 public:
  using Total = decltype(identity(Combine{}));
  using Values = Vec<Total, SEGMENTS>;

  DEVICE explicit Totals(Total start)
      : recent(vec_of<SEGMENTS>([&](int) { return start; })), earlier{} {}
  DEVICE explicit Totals(Combine combine = {}) : Totals(identity(combine)) {}

  // The terms all belong to one segment, or there is one term for each segment.
  template <int N>
  DEVICE void add(const Vec<Total, N>& terms) {
    const Combine combine{};
    if constexpr (SEGMENTS == 1) recent[0] = combine(recent[0], combine_all(terms, combine));
    else recent = vec_of<SEGMENTS>([&](int i) { return combine(recent[i], terms[i]); });
  }

  // Compensated summation, called between rounds: moves the recent sum into the earlier one, and
  // restarts from that addition's rounding error. So the error does not grow with the rounds.
  DEVICE void carry() {
    if constexpr (same_type<Combine, Add>) {
      const Values all = earlier + recent, lost = recent - (all - earlier);
      recent = vec_of<SEGMENTS>([&](int i) { return math::is_finite(lost[i]) ? +lost[i] : 0; });
      earlier = all;
    }
  }

  DEVICE void scale(const Values& factors) {
    recent = recent * factors;
    earlier = earlier * factors;
  }

  DEVICE Values values() const {
    if constexpr (same_type<Combine, Add>) return earlier + recent;
    else return recent;
  }

 private:
  Values recent, earlier;
};

// This thread's totals of terms(at, load(at)) over a Walk's tile.
template <class AWalk, class Load, class Terms, class Combine>
DEVICE auto streamed_totals(const AWalk& walk, Load load, Terms terms, Combine combine) {
  using Loaded = decltype(load(At{}));
  Totals<Combine, AWalk::SEGMENTS> totals(combine);
  walk.each(load, [&](At at, const Loaded& loaded) { totals.add(terms(at, loaded)); },
            [&](const Loaded&) { totals.carry(); });
  return totals.values();
}
