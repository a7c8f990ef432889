// Softmax forward (formula in forward.h), with each row split among blocks.
//
// Reads x twice and writes y once, in three launches.
#include "softmax/forward.h"
#include "softmax/split.h"
