// Pooling (formula in forward.h), with windows that slide.
#include "pool/forward.h"
#include "pool/padded.h"

struct Args : Forward {
  Pooling width;
  Pooling height;
  Pooling depth;
};

KERNEL pool(const Args a) { write_pooled(a, a); }
