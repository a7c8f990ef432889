// Totals: one thread's running sums, products or extremes, for one group or a pack of groups.
#pragma once
#include "common/reduce.h"
#include "common/view.h"

struct Smallest {
  DEVICE Real operator()(Real a, Real b) const { return math::smaller(a, b); }
};

struct Multiply {
  DEVICE Real operator()(Real a, Real b) const { return a * b; }
};

// The total of no terms.
DEVICE Real identity(Add) { return 0; }
DEVICE Real identity(Multiply) { return 1; }
DEVICE Real identity(Largest) { return -math::infinity<Real>(); }
DEVICE Real identity(Smallest) { return math::infinity<Real>(); }

template <class Combine, int GROUPS>
class Totals {
  using Values = Vec<Real, GROUPS>;

 public:
  DEVICE explicit Totals(Real start = identity(Combine{}))
      : recent(vec_of<GROUPS>([&](int) { return start; })), earlier{} {}

  // The terms are all of one group, or one of each.
  template <int N>
  DEVICE void add(const Vec<Real, N>& terms) {
    const Combine combine{};
    if constexpr (GROUPS == 1) recent[0] = combine(recent[0], fold(terms, combine));
    else recent = vec_of<GROUPS>([&](int i) { return combine(recent[i], terms[i]); });
  }

  // Between batches, a sum sets its recent terms aside and starts again from what that rounded
  // off. So its error does not grow with the number of batches.
  DEVICE void carry() {
    if constexpr (same_type<Combine, Add>) {
      const Values all = earlier + recent, lost = recent - (all - earlier);
      recent = vec_of<GROUPS>([&](int i) { return math::is_finite(lost[i]) ? +lost[i] : 0; });
      earlier = all;
    }
  }

  DEVICE void scale(const Values& factors) {
    recent = recent * factors;
    earlier = earlier * factors;
  }

  DEVICE Values values() const { return same_type<Combine, Add> ? earlier + recent : recent; }

 private:
  Values recent, earlier;
};

// This thread's totals of terms(at, load(at)) over a Walk's tile.
template <class Combine, class AWalk, class Load, class Terms>
DEVICE Vec<Real, AWalk::GROUPS> streamed_totals(const AWalk& walk, Load load, Terms terms) {
  using Loaded = decltype(load(At{}));
  Totals<Combine, AWalk::GROUPS> totals;
  walk.each(load, [&](At at, const Loaded& loaded) { totals.add(terms(at, loaded)); },
            [&](const Loaded&) { totals.carry(); });
  return totals.values();
}
