// Every conversion, by single elements and by packs. TYPES lists the element types.
using Real = f32;
constexpr int THREADS = 256, MIN_BLOCKS = 0;
#include "common/pack.h"

template <class To, class From>
DEVICE void convert_one_way(char* data, int& slot) {
  using Source = Vec<From, 4>;
  const Source items = reinterpret_cast<const Source*>(data)[threadIdx.x];
  reinterpret_cast<To*>(data + 8192 * ++slot)[threadIdx.x] = convert<To>(items[0]);
  reinterpret_cast<Pack<To, 4>*>(data + 8192 * ++slot)[threadIdx.x] =
      narrow<To>(widen(pack_of(items)));
}

template <class... Types>
struct Conversions {
  template <class To>
  DEVICE static void into(char* data, int& slot) { (convert_one_way<To, Types>(data, slot), ...); }

  DEVICE static void all(char* data, int slot) { (into<Types>(data, slot), ...); }
};

KERNEL convert_all(char* data) { Conversions<TYPES>::all(data, 0); }
