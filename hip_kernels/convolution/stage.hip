// Copies a box of an array to scratch, channels-last, with each group's channels in whole packs:
//
//   y[pixel][group][c] = c < channels ? source[pixel][group * channels + c] : filler
//
// If it FOLDS, a pixel of y is a window along a row of the source, with its taps' channels in turn.
// Those are adjacent in the source's View, which is then rows by all of a row's values.
//
// A block takes TILE_PIXELS pixels by TILE_PACKS packs through shared memory. Neighbouring threads
// read neighbouring pixels if those are ADJACENT in the source. Reads and writes the box once.
#include "convolution/quantized.h"

struct Box {
  Index first;   // where its first row starts
  Index origin;  // in a row
  Index stride;
  Divisor width;
  Divisor height;
  Divisor depth;
  Index row_pitch;
  Index plane_pitch;
  Index image_pitch;

  // Where the pixel's row starts, and its place in that.
  DEVICE At locate(Index i) const {
    const Index w = take_digit(i, width), h = take_digit(i, height), d = take_digit(i, depth);
    return {first + h * row_pitch + d * plane_pitch + i * image_pitch, origin + w * stride};
  }
};

struct Args {
  Source source;  // pixels by channels
  Filler filler;
  Y y;
  Box box;
  Index pixels;
  Index channels;  // of a group
  Index row_values;
  Divisor group_packs;
  Index packs;
  Divisor pack_tiles;
  Index tiles;
};

using Element = Y::Element;
constexpr int UNROLL = TILE_PIXELS * TILE_PACKS / THREADS;

// A pack of channels of one pixel, as it was loaded.
struct Channels {
  Vec<At, VEC> at;
  u32 missing;
  Vec<Pack<Source::Element, 1>, VEC> items;

  DEVICE void load(const Args& a, Index pixel, Index group) {
    const At row = a.box.locate(pixel);
    const Index first = take_digit(group, a.group_packs) * VEC;
    missing = 0;
    UNROLLED for (int i = 0; i < VEC; ++i) {
      bool inside = !FILLS || first + i < a.channels;
      const Index inner = (FOLDS ? row.inner : group * a.channels) + first + i;
      if constexpr (FOLDS) inside &= inner >= 0 && inner < a.row_values;
      at[i] = {FOLDS ? row.outer : row.outer + row.inner, inside ? inner : 0};
      items[i] = a.source.values.load<1>(at[i]);
      missing |= u32(!inside) << i;
    }
    // Or each bit would stay a lane mask, and those would spill.
    if constexpr (FOLDS) settle(missing);
  }

  DEVICE Pack<Element, VEC> converted(const Args& a) const {
    const Element filler = convert<Element>(a.filler.read<1>({0, 0})[0]);
    return pack_of(vec_of<VEC>([&](int i) {
      const Element value = Source::IS_PLAIN ? convert<Element>(unpack(items[i])[0])
                                             : convert<Element>(a.source.real<1>(items[i], at[i])[0]);
      using Bits = Unsigned<sizeof(Element)>;
      return bit_cast<Element>(
          math::pick(missing >> i & 1, bit_cast<Bits>(filler), bit_cast<Bits>(value)));
    }));
  }
};

KERNEL stage_box(const Args a) {
  auto& tile = shared_memory<Pack<Element, VEC>[TILE_PIXELS][TILE_PACKS | 1]>();
  NO_UNROLL for (Index number = blockIdx.x; number < a.tiles; number += gridDim.x) {
    Index row = number;
    const Index first_pack = take_digit(row, a.pack_tiles) * TILE_PACKS;
    const Index first_pixel = row * TILE_PIXELS;
    // A thread's pixel and pack in the tile.
    const auto slot = [](int u, bool along_pixels) {
      const Index i = threadIdx.x + u * THREADS;
      return along_pixels ? At{i % TILE_PIXELS, i / TILE_PIXELS} : At{i / TILE_PACKS, i % TILE_PACKS};
    };
    Channels loaded[UNROLL];
    UNROLLED for (int u = 0; u < UNROLL; ++u) {
      const Index pixel = first_pixel + slot(u, ADJACENT).outer;
      const Index pack = first_pack + slot(u, ADJACENT).inner;
      loaded[u].load(a, pixel < a.pixels ? pixel : 0, pack < a.packs ? pack : 0);
    }
    issue_loads();
    if (number != blockIdx.x) shared_memory_barrier();
    UNROLLED for (int u = 0; u < UNROLL; ++u) {
      tile[slot(u, ADJACENT).outer][slot(u, ADJACENT).inner] = loaded[u].converted(a);
    }
    shared_memory_barrier();
    UNROLLED for (int u = 0; u < UNROLL; ++u) {
      const At own = slot(u, false);
      const Index pixel = first_pixel + own.outer, pack = first_pack + own.inner;
      if (pixel < a.pixels && pack < a.packs) {
        a.y.store({pixel, pack * VEC}, tile[own.outer][own.inner]);
      }
    }
  }
}
