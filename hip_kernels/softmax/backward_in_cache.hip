// Softmax backward (formula in backward.h), with a block to each row or strip of rows.
//
// Reads dy and y twice, the second time partly from the caches, and writes dx once.
#include "softmax/backward.h"
#include "softmax/in_cache.h"
