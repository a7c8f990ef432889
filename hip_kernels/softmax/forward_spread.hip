// Softmax forward (formula in forward.h), with a few rows spread over the GPU.
//
// Reads x twice, the second time from the caches, and writes y once, in two launches.
#include "softmax/forward.h"
#include "softmax/spread.h"
