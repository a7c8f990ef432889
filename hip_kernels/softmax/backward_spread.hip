// Softmax backward (formula in backward.h), with a few rows spread over the GPU.
//
// Reads dy and y twice, the second time from the caches, and writes dx once, in two launches.
#include "softmax/backward.h"
#include "softmax/spread.h"
