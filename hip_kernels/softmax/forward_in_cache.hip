// Softmax forward (formula in forward.h), with a block to each row or strip of rows.
//
// Reads x twice, the second time partly from the caches, and writes y once.
#include "softmax/forward.h"
#include "softmax/in_cache.h"
