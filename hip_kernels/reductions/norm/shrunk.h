// Sums of dy can overflow though the gradients fit. A thread whose sums come near that takes them
// again, of dy / 2^drop, and they carry that drop in exponent from then on.
#pragma once
#include "common/range.h"
#include "reductions/team.h"

// Sums below 2^LARGE_EXPONENT can be added up over any number of threads.
constexpr int LARGE_EXPONENT = EXPONENT_BIAS - 40;
// Three steps reach the smallest power of two, which dy times a huge scale may need.
constexpr int SHRINK_STEP = (EXPONENT_BIAS + MANTISSA_BITS - 1) / 3;
constexpr int MAX_DROP = 3 * SHRINK_STEP;

// NaN counts as large, since it may have come from two infinities.
DEVICE bool is_large(Real sum) {
  return RESCALES && !(math::fabs(sum) < power_of_two(LARGE_EXPONENT));
}

// Where it is always 0, it takes no room.
template <bool VARIES>
struct Dropped {
  Unsigned<sizeof(Real)> exponent;

  DEVICE int drop() const { return exponent; }
  DEVICE void set_drop(int drop) { exponent = drop; }
};

template <>
struct Dropped<false> {
  DEVICE int drop() const { return 0; }
  DEVICE void set_drop(int) {}
};

// Sums of dy / 2^drop(). T has +, is_large(), is_finite() and times(factor), which scales dy.
template <class T>
struct Shrunk : Dropped<RESCALES> {
  T sums;

  DEVICE static Shrunk by(int drop, const T& sums) {
    Shrunk result{{}, sums};
    result.set_drop(drop);
    return result;
  }

  // With a larger drop. What this flushes to 0 is negligible beside the sums that called for it.
  DEVICE T shrunk_to(int larger) const {
    if constexpr (!RESCALES) return sums;
    return sums.times(power_of_two(math::larger(drop() - larger, -EXPONENT_BIAS)));
  }

  DEVICE Shrunk operator+(const Shrunk& other) const {
    const int larger = math::larger(drop(), other.drop());
    return by(larger, shrunk_to(larger) + other.shrunk_to(larger));
  }

  // A value in the units of these sums, in those of dy.
  DEVICE Real restored(Real value) const {
    return RESCALES ? times_power_of_two(value, drop()) : value;
  }
};

// Over a wave, they agree on a drop first, which is seldom any work.
template <int LANES, class T>
DEVICE Shrunk<T> butterfly(Shrunk<T> value, Add) {
  if (RESCALES && LANES > 1 && any_lane(value.drop() != 0)) {
    const int drop = butterfly<LANES>(value.drop(), Largest{});
    value = Shrunk<T>::by(drop, value.shrunk_to(drop));
  }
  return Shrunk<T>::by(value.drop(), butterfly<LANES>(value.sums, Add{}));
}

// A thread's sums. While they are large, again(drop) takes them anew, of dy / 2^drop. If that does
// not help, an input is not finite, and the first sums are kept: one of them may be right.
template <int LIMIT, class T, class Again>
DEVICE Shrunk<T> kept_in_range(const T& first, Again again) {
  if (first.is_large()) {
    NO_UNROLL for (int drop = SHRINK_STEP; drop <= LIMIT; drop += SHRINK_STEP) {
      const T sums = again(drop);
      if (drop < LIMIT ? !sums.is_large() : sums.is_finite()) return Shrunk<T>::by(drop, sums);
    }
  }
  return Shrunk<T>::by(0, first);
}
