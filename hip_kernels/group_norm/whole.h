// For the kernels that take any problem. They see each array as one row: the pixels of a channel,
// then the channels of a sample, then the samples. So a group is a run of it, whatever the blocks.
#pragma once
#include "common/walk.h"

using GroupWalk = Walk<false, LANES, VEC, BATCH>;

DEVICE At in_row(const Split& groups, At at) { return {0, at.outer * groups.members + at.inner}; }
