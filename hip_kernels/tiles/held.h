// Held: QUAD elements of a factor in registers, from their load until they become Input.
#pragma once
#include "tiles/buffers.h"
#include "tiles/walk.h"

DEVICE Index before(Index end, Index i) { return i < end ? i : end - 1; }

// They are loaded AT_ONCE, or else one by one.
template <class Walk, bool AT_ONCE = Walk::Operand::WHOLE_PACKS>
struct Held {
  using Spots = Vec<typename Walk::Spot, 1>;
  typename Walk::Operand::template Stored<QUAD> pack;
  bool inside;

  // From index(i), the inner index of element i, which must stay within the factor.
  template <class Indices>
  DEVICE static Spots spots(const Walk& walk, Indices index) {
    return {{walk.inner(index(QUAD - 1) - (QUAD - 1))}};
  }
  DEVICE void load(const Walk& walk, const typename Walk::Spot& outer, const Spots& inner) {
    pack = walk.factor.template load<QUAD>(walk.offset(outer, inner[0]));
    inside = walk.has(outer, inner[0]);
  }
  DEVICE bool has(int) const { return inside; }
  // Converting it any sooner would wait for the load.
  DEVICE auto stored() const {
    auto copy = pack;
    if constexpr (sizeof(pack) >= 4) {
      UNROLLED for (int i = 0; i < sizeof(pack) / 4; ++i) settle(copy.words[i]);
    }
    return copy;
  }
};

template <class Walk>
struct Held<Walk, false> {
  using Spots = Vec<typename Walk::Spot, QUAD>;
  using Element = typename Walk::Operand::Element;
  using Bits = Unsigned<sizeof(Element)>;
  // A register each, in the type that AMD's compilers do not pack or extend as it is loaded.
  Vec<Conditional<sizeof(Bits) == 1 || (sizeof(Bits) == 2 && QUAD < 8), u32, Bits>, QUAD> items;
  u32 missing;

  template <class Indices>
  DEVICE static Spots spots(const Walk& walk, Indices index) {
    return vec_of<QUAD>([&](int i) { return walk.inner(index(i)); });
  }
  DEVICE void load(const Walk& walk, const typename Walk::Spot& outer, const Spots& inner) {
    missing = 0;
    UNROLLED for (int i = 0; i < QUAD; ++i) {
      items[i] = bit_cast<Bits>(walk.factor.values.element(walk.offset(outer, inner[i])));
      missing |= u32(!walk.has(outer, inner[i])) << i;
    }
  }
  DEVICE bool has(int i) const { return !(missing >> i & 1); }
  DEVICE auto stored() const {
    return Walk::Operand::stored(pack_of(vec_of<QUAD>([&](int i) {
      auto item = items[i];
      settle(item);
      return bit_cast<Element>(Bits(item));
    })));
  }
};

// place(i) gives the place of element i's scale and zero point.
template <class Walk, class Place>
DEVICE Pack<Input, QUAD> inputs_of(const Walk& walk, const Held<Walk>& held, Place place) {
  const Pack<Input, QUAD> values = walk.factor.template input<QUAD>(held.stored(), place);
  if constexpr (Walk::Operand::PADDED) {
    // Whole words where they can be, and never a choice between structs, which takes memory.
    using Item = Unsigned<Walk::Operand::WHOLE_PACKS ? 4 : sizeof(Input)>;
    using Items = Vec<Item, 16 / sizeof(Item)>;
    const Input zero = walk.factor.padding();
    const Items own = bit_cast<Items>(values);
    const Items zeros = bit_cast<Items>(vec_of<QUAD>([&](int) { return zero; }));
    return bit_cast<Pack<Input, QUAD>>(
        vec_of<16 / sizeof(Item)>([&](int i) { return math::pick(held.has(i), own[i], zeros[i]); }));
  } else {
    return values;
  }
}

// The first `count` values, and then zeros. Unless PARTLY, the count is none or all.
template <bool PARTLY>
DEVICE Quad first_of(const Pack<Input, QUAD>& values, Index count) {
  const int bytes = (count < 0 ? 0 : count < QUAD ? count : QUAD) * sizeof(Input);
  return bit_cast<Quad>(vec_of<4>([&](int i) {
    const int left = bytes - 4 * i;
    const u32 mask = left > 3 ? ~0u : left > 0 ? (1u << 8 * left) - 1 : 0;
    if constexpr (PARTLY) return values.words[i] & mask;
    else return count > 0 ? values.words[i] : 0;
  }));
}
