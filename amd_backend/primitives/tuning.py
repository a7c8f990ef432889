"""The constants by which plans are tuned, measured on NVIDIA. None affects correctness."""

# AMD's advice for memory-bound kernels, and as good as any on NVIDIA.
THREADS = 256

# --- Rows held in registers ---

# Registers of data for each thread. Fewer leave too few bytes in flight; more cost resident blocks.
HELD_REGISTERS = 16
# The most that a thread takes on: half of what it has in a 1024-thread block on NVIDIA.
MAX_HELD_REGISTERS = 32
# A team's accesses should cover two whole 32-byte sectors, unless its packs are so narrow that
# this would leave each thread too little to do.
MIN_TEAM_BYTES = 64
MIN_TEAM_LANES = 8
# Up to this many lanes, two packs each are as fast as four, and finish a few rows sooner.
QUICK_LANES = 256
# Likewise one pack each, for rows that nearly fill this many.
SINGLE_PACK_LANES = 128
MIN_SINGLE_PACKS = 96
# With narrow packs, a team of more lanes than this does better with twice the packs instead.
MIN_SPREAD_LANES = 64
# How many packs of scale and shift load before they are needed. Narrow ones are soon done with.
AHEAD = 2
NARROW_AHEAD = 4

# --- Layer norm backward in registers ---

# Large blocks leave few partial sums. 512 is the most at which NVIDIA gives a thread 128 registers.
GRADIENT_THREADS = 512
GRADIENT_BLOCKS_PER_UNIT = 2
# Each column costs a thread two registers of sums, besides its data.
GRADIENT_COLUMNS = 16
# Registers that go to addresses and temporaries.
SPARE_REGISTERS = 28
# What AMD's code objects have besides the registers that grow with a thread's packs.
AMD_SPARE_REGISTERS = 18
# The temporaries grow with the data: past these, AMD's compilers spill, with 256 registers to use.
MAX_GRADIENT_REGISTERS = 160
MAX_GRADIENT_PACKS = 20
# Up to this many rows, reading them again for the parameter gradients beats a second launch.
FEW_ROWS = 16

# --- Batch norm in one launch ---

# Whole channels go to blocks if there is one for this share of the compute units...
MIN_BLOCKS_PER_UNIT = 0.7
# ...or if each has so little to read that two more launches would cost more than idle units.
QUICK_BLOCK_BYTES = 1 << 17
# Past this much for each block, hardly any of a second read comes from the caches.
MAX_CACHED_BYTES = 1 << 20
# Up to this size launches matter more than coalescing, so channels-last strips are one sector wide.
SMALL_INPUT_BYTES = 1 << 20
SMALL_STRIP_BYTES = 32

# --- Folded channels ---

# Channels-first data folds if its packs or its runs are smaller than these...
MIN_PACK_BYTES = 4
MIN_RUN_BYTES = 64
# ...unless a channel is so short that registers do better all the same.
MAX_UNFOLDED_MEMBERS = 4096
# Each column has a partial result, which must be small beside the column and within the scratch.
MIN_FOLDED_ROWS = 16
MAX_FOLDED_COLUMNS = 1 << 20
MIN_ROWS_OF_MANY_COLUMNS = 512
# From this many channels, finishing fills the GPU even with several to a block.
MANY_CHANNELS = 1024

# --- Group norm ---

# A team holds a group if its runs are whole sectors. Shorter ones are shared with other teams.
MIN_GROUP_RUN_BYTES = 32
# Up to this many, sharing sectors costs less than a partial result for each channel.
FEW_PIXELS = 64
# Past this size, a group in several runs leaves too few registers for their addresses.
MAX_BROKEN_GROUP_BYTES = 1 << 15
# Each channel of each sample has a partial result, which must be small beside its pixels...
MIN_SPLIT_PIXELS = 8
# ...and all of them must be within one of these.
MAX_SCRATCH_BYTES = 60 << 20
MAX_SCRATCH_SHARE = 0.045
# Channels-first teams: the lanes for up to so many batches. A block's barriers need long channels.
CHANNEL_TEAMS = ((8, 8), (32, 256))
# Across channels, a writing pass takes fewer rounds until it has this many blocks for each unit.
WRITING_BLOCKS_PER_UNIT = 8
# Channels first, the writing pass does best with small blocks of work.
GROUP_WRITING_BYTES = 32
# Up to this many groups, each has a whole block to finish its many partial results.
FEW_GROUPS = 64
# Summing down a channel of whole groups, each element takes seven loads. More of them spill on AMD.
PARAMETER_BATCH = 2

# --- Streaming ---

# Bytes that a thread has in flight: with four blocks resident, enough to cover memory latency.
BATCH_BYTES = 64
# Batch norm's sums, and its passes across channels, gain from fewer and fuller threads.
LARGE_BATCH_BYTES = 128
# More packs than this cost more in addresses than they bring in bytes.
MAX_BATCH = 8
# A reducing pass has this many blocks for each compute unit, all resident from start to end.
REDUCING_BLOCKS_PER_UNIT = 4
# Across channels, each block leaves a whole strip of partial results.
ACROSS_BLOCKS_PER_UNIT = 2
# A writing pass has blocks of one batch, which balance best. But across channels or down columns,
# a thread starts by loading coefficients for a whole pack, and needs more batches to repay that.
ACROSS_WRITING_ROUNDS = 4
ROW_WRITING_ROUNDS = 2
# Batches in one part of a split row. It cannot depend on the number of rows, or a row's sums would.
ROW_PART_ROUNDS = 4
# Strips are this many packs wide: whole cache lines, and many rows to each block.
CHANNEL_LANES = 16
COLUMN_LANES = 32
# Under this many rows, strips are twice as wide: too little is read to pay for much combining.
SHORT_COLUMN_ROWS = 256
# Finishing is bound by latency, so few lanes go across groups and many down each group's parts.
FINISH_LANES = 4
FINISH_BATCH = 4
# The parameter gradients have enough partial sums for coalescing to matter.
GRADIENT_FINISH_LANES = 16

# --- Softmax ---

# Registers of each array that a thread holds, where a team has a row.
SOFTMAX_HELD_REGISTERS = 16
# Exponentials that need more registers than this, and than their x, are worked out twice instead.
MAX_POWER_REGISTERS = 32
# Along a strided axis of up to this length, a thread holds whole rows and has no combining to do...
MAX_COLUMN_PACKS = 32
# ...in packs narrow enough to make no more than this, which leaves room for two blocks on NVIDIA.
MAX_COLUMN_BYTES = 352

# --- Reduce ---

# A thread takes whole columns of up to this many members, which spares it any combining.
MAX_OWN_MEMBERS = 32
# A short row's team has a batch for each thread, and fits in any wave so that it needs no barrier.
SHORT_TEAM_LANES = 32
# Past this many batches for each of those threads, a row has enough for a whole block.
SHORT_TEAM_ROUNDS = 4
# Up to this many batches, one after another, take less time than a second launch.
MAX_UNSPLIT_ROUNDS = 6

# --- Reorder ---

DIRECT_BATCH = 2
# With a formula to work out, more threads hide its latency better than more packs.
MAP_BATCH = 1
# A block that goes straight from x to y takes runs of at least a cache line from both.
PATCH_BYTES = 128
# A gather takes a load for each element, and wider packs spread a wave's loads over more lines.
MAX_GATHER_PACK = 4
# A shuffle gathers from so few lines that it can have wider ones.
MAX_SHUFFLE_PACK = 8
# Four tiles fit in the 64 KiB of an AMD compute unit.
TILE_BYTES = 16 * 1024
# A tile's rows are at least a cache line and at least 64 elements long, where the data allows.
TILE_ROW_BYTES = 128
TILE_ROW_ELEMENTS = 64
# Rows that start at odd addresses share their end sectors with other tiles, so they are longer.
UNALIGNED_TILE_ROW_ELEMENTS = 128
MAX_TILE_ACCESSES = 16
# A pack leaves a tile element by element, and wider ones cost more registers than they save stores.
MAX_TILE_WRITE_PACK = 8
# With shorter runs of y than this, a gather reads whole lines of x anyway and writes in vectors.
MIN_TRANSPOSED_RUN = 8
# Short runs of a multiple of this many bytes suit a square tile as well as a flat one.
WHOLE_RUN_BYTES = 64

# --- Windows ---

# These kernels take many registers, and small blocks waste fewer of a compute unit's.
WINDOW_THREADS = 128
# A thread's planes share the work of finding its window. These load at once where they lie apart...
WINDOW_PLANES = 8
# ...and elsewhere one pack is best, unless the window is costly to find.
COSTLY_PACKS = 2
# A thread takes up to this many batches, as long as each compute unit still has so many blocks.
WINDOW_ROUNDS = 4
WINDOW_BLOCKS_PER_UNIT = 32
# A pack of a stretched row has few inputs, so a thread loads for this many.
STRETCHED_PACKS = 2
# Unrolled taps load together. With more than this many, AMD's compilers spill.
MAX_UNROLLED_TAPS = 9
# Likewise where each element is compared with a record.
MAX_RECORD_TAPS = 4
# Longer sums carry their rounding errors, which takes registers and time.
MAX_SHORT_TAPS = 256
# LRN across channels: the channels that a thread takes where they are not a vector...
LRN_CHANNELS = 4
# ...and the largest window whose terms it holds.
MAX_HELD_WINDOW = 11
