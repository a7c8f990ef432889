// Softmax backward (formula in backward.h), with each row split among blocks.
//
// Reads dy and y twice and writes dx once, in three launches.
#include "softmax/backward.h"
#include "softmax/split.h"
