// Pooling (formula in forward.h), with windows that slide.
#include "pool/forward.h"
#include "pool/padded.h"

struct Pooling : Sliding {
  Index padded;  // where the padding ends

  DEVICE Index extent(Index output) const { return divisor(*this, output, sources, padded); }
};

struct Args : Forward {
  Pooling width;
  Pooling height;
  Pooling depth;
};

KERNEL pool(const Args a) { write_pooled(a, a); }
