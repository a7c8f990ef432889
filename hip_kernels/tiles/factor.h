// Factor: one operand of a product, as lines of k, with its scale and zero point.
//
// loops/tiles/product.py builds these structs.
#pragma once
#include "common/view.h"
#include "tiles/inputs.h"

// What a line is dequantized by, for one group of k.
struct Quantization {
  Real scale;
  Real zero_point;
};

// The values are lines by k, or k by lines if their packs lie ACROSS the lines. Unless they are
// IN_PACKS, their View has packs of one, with any stride. The scale and the zero point are lines by
// k. They apply to the sums, which keeps the step's Input exact, unless they apply EARLY, to each
// value. If it HAS_PADDING, its walk has places with no value, and its zero point is one number.
template <bool LIES_ACROSS, bool IN_PACKS, bool EARLY, bool HAS_PADDING, class Values, class Scale,
          class ZeroPoint>
struct Factor {
  using Element = typename Values::Element;
  template <int N>
  using Stored = typename Values::template Stored<N>;

  static constexpr bool ACROSS = LIES_ACROSS, PADDED = HAS_PADDING, IS_EARLY = EARLY;
  static constexpr bool WHOLE_PACKS = IN_PACKS && Values::IS_VECTOR;
  static constexpr bool IS_INPUT = same_type<Element, Input> && !EARLY;
  // Not every GPU multiplies u8, so those are shifted into s8, and the zero point with them.
  static constexpr int OFFSET = same_type<Element, u8> && same_type<Input, s8> ? 128 : 0;
  static constexpr bool SCALES_SUMS = present<Scale> && !EARLY;
  static constexpr bool SHIFTS_SUMS = OFFSET || (present<ZeroPoint> && !EARLY);
  static constexpr bool SHIFTS_PADDING = PADDED && SHIFTS_SUMS;

  Values values;
  Scale scale;
  ZeroPoint zero_point;
  Index lines;  // in each batch

  // Among all the batches' lines. One past the end stands for the last, whose sums are not stored.
  DEVICE Index line(Index batch, Index i) const {
    return batch * lines + (i < lines ? i : lines - 1);
  }

  template <int N>
  DEVICE Stored<N> load(Index offset) const {
    static_assert(WHOLE_PACKS || !N, "any other factor's values must be loaded one by one");
    return *reinterpret_cast<const Stored<N>*>(values.address(offset));
  }

  template <int N>
  DEVICE static Stored<N> stored(const Pack<Element, N>& pack) {
    if constexpr (is_nibble<Element>) return join_nibbles(pack);
    else return pack;
  }

  // place(i) gives the line and the k of element i.
  template <int N, class Place>
  DEVICE Pack<Input, N> input(const Stored<N>& pack, Place place) const {
    if constexpr (EARLY) {
      const Vec<Element, N> items = items_of<Element, N>(pack);
      return pack_of(vec_of<N>([&](int i) {
        const Quantization by = quantization(place(i));
        return Input((convert<Real>(items[i]) - by.zero_point) * by.scale);
      }));
    } else {
      return as_input<Element, N, OFFSET>(pack);
    }
  }

  // What stands for 0.
  DEVICE Input padding() const {
    if constexpr (SHIFTS_SUMS) return convert<Input>(quantization({0, 0}).zero_point);
    else return {};
  }

  DEVICE Quantization quantization(At at) const {
    const Real factor = present<Scale> ? scale.template read<1>(at)[0] : 1;
    return {factor, zero_point.template read<1>(at)[0] - OFFSET};
  }
};

struct Product {
  Rows rows;
  Columns columns;
  Index depth;  // of k
  Divisor group;  // if GROUPED, so much of k shares the columns' scales and zero points
  Index part_depth;  // k is summed in parts, each of which has a result of its own
  Divisor batches;
  Divisor tiles;  // in one part of one batch
  Index all_tiles;
};

// What a block does at one time: one tile of one batch, over one part of k.
struct Task {
  Index tile;
  Index batch;
  Index result;  // the number of the matrix that it writes to
  Index begin;
  Index end;

  DEVICE static Task of(const Product& product, Index number) {
    const Index result = product.tiles.divide(number), part = product.batches.divide(result);
    const Index begin = part * product.part_depth, left = product.depth - begin;
    return {number - result * product.tiles.value, result - part * product.batches.value, result,
            begin, begin + (left < product.part_depth ? left : product.part_depth)};
  }
};
