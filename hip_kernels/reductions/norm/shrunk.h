// Sums of dy can overflow though the gradients fit. A thread whose sums come near overflow sums dy
// / 2^drop instead. Such sums are "shrunk", and are stored with their exponent `drop`.
#pragma once
#include "common/range.h"
#include "reductions/team.h"

// Sums below 2^LARGE_EXPONENT can be added up over any number of threads without overflow.
constexpr int LARGE_EXPONENT = EXPONENT_BIAS - 40;
// The drop grows in steps. Three reach the smallest power of two, which dy times a huge scale may
// need.
constexpr int SHRINK_STEP = (EXPONENT_BIAS + MANTISSA_BITS - 1) / 3;
constexpr int MAX_DROP = 3 * SHRINK_STEP;

// NaN counts as large, since it may have come from two infinities.
DEVICE bool is_large(Real sum) {
  return RESCALES && !(math::fabs(sum) < power_of_two(LARGE_EXPONENT));
}

// Stores the drop. Unless it VARIES, it is 0 and takes no space.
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

  // The sums rescaled to a larger drop. What underflows is negligible beside the sums that needed
  // that drop.
  DEVICE T shrunk_to(int larger) const {
    if constexpr (!RESCALES) return sums;
    return sums.times(power_of_two(math::larger(drop() - larger, -EXPONENT_BIAS)));
  }

  DEVICE Shrunk operator+(const Shrunk& other) const {
    const int larger = math::larger(drop(), other.drop());
    return by(larger, shrunk_to(larger) + other.shrunk_to(larger));
  }

  // Undoes the shrinking: value * 2^drop().
  DEVICE Real restored(Real value) const {
    return RESCALES ? times_power_of_two(value, drop()) : value;
  }
};

// The lanes first rescale their sums to the largest drop among them. Usually every drop is 0.
template <int LANES, class T>
DEVICE Shrunk<T> butterfly(Shrunk<T> value, Add) {
  if (RESCALES && LANES > 1 && any_lane(value.drop() != 0)) {
    const int drop = butterfly<LANES>(value.drop(), Largest{});
    value = Shrunk<T>::by(drop, value.shrunk_to(drop));
  }
  return Shrunk<T>::by(value.drop(), butterfly<LANES>(value.sums, Add{}));
}

// Keeps a thread's sums from overflowing. While they are large, again(drop) sums dy / 2^drop with a
// growing drop. If none helps, an input is not finite, and the first sums are kept, since one of
// them may be right.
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
