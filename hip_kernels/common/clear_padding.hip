// Zeroes the padding of one axis of a blocked result, for kernels that write only its elements.
//
// A thread takes one element of the last blocks along that axis. Writes only the padding.
#include "common/padding.h"

struct Args {
  Y y;
  Bounds bounds;
  Index count;
};

KERNEL clear_padding(const Args a) {
  if (!a.y.data) return;  // the caller declined this result
  for (Index tile = blockIdx.x; tile * THREADS < a.count; tile += gridDim.x) {
    const At at{0, tile * THREADS + Index(threadIdx.x)};
    if (at.inner < a.count && within<1>(a.bounds, at).missing) a.y.store(at, PackOf<Y, 1>{});
  }
}
