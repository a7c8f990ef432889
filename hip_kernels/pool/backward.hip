// Pooling backward (formula in backward.h), with windows that slide.
#include "pool/backward.h"
#include "pool/covering.h"

struct Args : Backward {
  Covering width;
  Covering height;
  Covering depth;
};

KERNEL pool_gradients(const Args a) { write_gradients(a, a); }
