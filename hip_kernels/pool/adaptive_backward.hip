// Pooling backward (formula in backward.h), with adaptive windows.
#include "pool/adaptive.h"
#include "pool/backward.h"

struct Args : Backward {
  Adaptive width;
  Adaptive height;
  Adaptive depth;
};

KERNEL pool_gradients(const Args a) { write_gradients(a, a); }
