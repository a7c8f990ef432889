// Vec: a few values in one thread's registers, with element-wise arithmetic.
#pragma once

template <class T, int N>
struct Vec {
  T items[N];

  // A Vec of one item broadcasts: it answers to any index.
  DEVICE T& operator[](int i) { return items[N == 1 ? 0 : i]; }
  DEVICE const T& operator[](int i) const { return items[N == 1 ? 0 : i]; }
};

// The Vec {item(0), item(1), ...}.
template <int N, class Item>
DEVICE auto vec_of(Item item) {
  Vec<decltype(item(0)), N> result;
  UNROLLED for (int i = 0; i < N; ++i) result[i] = item(i);
  return result;
}

#define ELEMENTWISE(op)                                                  \
  template <class T, int N>                                              \
  DEVICE Vec<T, N> operator op(const Vec<T, N>& a, const Vec<T, N>& b) { \
    return vec_of<N>([&](int i) { return a[i] op b[i]; });               \
  }                                                                      \
  template <class T, int N>                                              \
  DEVICE Vec<T, N> operator op(const Vec<T, N>& a, T b) {                \
    return vec_of<N>([&](int i) { return a[i] op b; });                  \
  }
ELEMENTWISE(+)
ELEMENTWISE(-)
ELEMENTWISE(*)
#undef ELEMENTWISE

// Combines the items in order, left to right.
template <class T, int N, class Combine>
DEVICE T combine_all(const Vec<T, N>& values, Combine combine) {
  T total = values[0];
  UNROLLED for (int i = 1; i < N; ++i) total = combine(total, values[i]);
  return total;
}

struct Add {
  template <class T>
  DEVICE T operator()(const T& a, const T& b) const { return a + b; }
};

template <class T, int N>
DEVICE T sum(const Vec<T, N>& values) { return combine_all(values, Add{}); }
