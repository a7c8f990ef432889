// Pooling (formula in forward.h), with adaptive windows.
#include "pool/adaptive.h"
#include "pool/forward.h"

struct Args : Forward {
  Adaptive width;
  Adaptive height;
  Adaptive depth;
};

KERNEL pool(const Args a) { write_pooled(a, a); }
