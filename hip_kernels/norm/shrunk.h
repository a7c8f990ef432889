// Sums of dy can overflow though the gradients fit. A thread whose sums come near that takes them
// again, of dy times a power of two, and they carry its exponent from then on.
#pragma once
#include "common/range.h"
#include "common/reduce.h"

// Sums below 2^LARGE_EXPONENT can be added up over any number of threads.
constexpr int LARGE_EXPONENT = EXPONENT_BIAS - 40;
// Three steps reach the smallest power of two, which dy times a huge scale may need.
constexpr int SHRINK_STEP = (EXPONENT_BIAS + MANTISSA_BITS - 1) / 3;
constexpr int MAX_SHIFT = 3 * SHRINK_STEP;

// NaN is too, since it may come from infinities.
DEVICE bool is_large(Real sum) {
  return RESCALES && !(math::fabs(sum) < power_of_two(LARGE_EXPONENT));
}

// Where it is always 0, it takes no room.
template <bool VARIES>
struct Shifted {
  Unsigned<sizeof(Real)> exponent;

  DEVICE int shift() const { return exponent; }
  DEVICE void set_shift(int shift) { exponent = shift; }
};

template <>
struct Shifted<false> {
  DEVICE int shift() const { return 0; }
  DEVICE void set_shift(int) {}
};

// Sums of dy / 2^shift(). T has +, is_large(), and times(factor), which scales dy.
template <class T>
struct Shrunk : Shifted<RESCALES> {
  T sums;

  DEVICE static Shrunk by(int shift, const T& sums) {
    Shrunk result{{}, sums};
    result.set_shift(shift);
    return result;
  }

  // With a larger shift. What this flushes to 0 is negligible beside the sums that called for it.
  DEVICE T shrunk_to(int larger) const {
    if constexpr (!RESCALES) return sums;
    return sums.times(power_of_two(math::larger(shift() - larger, -EXPONENT_BIAS)));
  }

  DEVICE Shrunk operator+(const Shrunk& other) const {
    const int larger = math::larger(shift(), other.shift());
    return by(larger, shrunk_to(larger) + other.shrunk_to(larger));
  }

  // A value in the units of these sums, in those of dy.
  DEVICE Real restored(Real value) const {
    return RESCALES ? times_power_of_two(value, shift()) : value;
  }
};

// Over a wave, they agree on a shift first, which is seldom any work.
template <int LANES, class T>
DEVICE Shrunk<T> butterfly(Shrunk<T> value, Add) {
  if (RESCALES && LANES > 1 && any_lane(value.shift())) {
    const int shift = butterfly<LANES>(value.shift(), Largest{});
    value = Shrunk<T>::by(shift, value.shrunk_to(shift));
  }
  return Shrunk<T>::by(value.shift(), butterfly<LANES>(value.sums, Add{}));
}

// A thread's sums. While they are large, again(shift) takes them anew, of dy / 2^shift.
template <int LIMIT, class T, class Again>
DEVICE Shrunk<T> kept_in_range(T sums, Again again) {
  int shift = 0;
  NO_UNROLL while (sums.is_large() && shift < LIMIT) sums = again(shift += SHRINK_STEP);
  return Shrunk<T>::by(shift, sums);
}
