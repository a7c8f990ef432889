"""The constants by which plans are tuned, measured on NVIDIA. None affects correctness."""

# AMD's advice for memory-bound kernels, and as good as any on NVIDIA.
THREADS = 256

# --- Rows held in registers ---

# Registers of data for each thread. Fewer leave too few bytes in flight; more cost resident blocks.
HELD_REGISTERS = 16
# What a thread may take on when the block cannot grow: half of a 1024-thread block's on NVIDIA.
MAX_HELD_REGISTERS = 32
# Unrolling further than this bloats the code for nothing.
MAX_HELD_PACKS = 16
# A team's accesses should cover two whole 32-byte sectors.
MIN_TEAM_BYTES = 64
# Batch norm holds channels in registers when there is one for this share of the compute units...
MIN_HELD_CHANNELS_PER_UNIT = 0.5
# ...or when the input is so small that two more launches would cost more than idle units.
SMALL_INPUT_BYTES = 1 << 20

# --- Layer norm backward in registers ---

# Large blocks leave few partial sums. 512 is the most at which NVIDIA gives a thread 128 registers.
GRADIENT_THREADS = 512
# Each column costs a thread two registers of sums, besides its data.
GRADIENT_COLUMNS = 16
# Registers that go to addresses and temporaries.
SPARE_REGISTERS = 28
# The temporaries grow with the data: past this estimate AMD's compilers spill, with 256 to use.
MAX_GRADIENT_REGISTERS = 192

# --- Streaming ---

# Bytes that a thread has in flight: with four blocks resident, enough to cover memory latency.
BATCH_BYTES = 64
MAX_BATCH = 8
# A reducing pass has this many blocks for each compute unit, all resident from start to end.
REDUCING_BLOCKS_PER_UNIT = 4
# A writing pass has short blocks, which balance better. Channels-last, a thread starts by loading
# the coefficients of a whole pack of channels, and needs more batches to repay that.
WRITING_ROUNDS = 1
CHANNELS_LAST_WRITING_ROUNDS = 4
# A split row's second pass also reads the scale and the shift.
ROW_WRITING_ROUNDS = 2
# Batches in one part of a split row. It cannot depend on the number of rows, or a row's sums would.
ROW_PART_ROUNDS = 4
# Channels-last strips are this many packs wide: whole cache lines, and many rows to each block.
CHANNEL_LANES = 8
COLUMN_LANES = 64
# Finishing is bound by latency, so few lanes go across groups and many down each group's parts.
FINISH_LANES = 4
FINISH_BATCH = 4
# The parameter gradients have enough partial sums for coalescing to matter.
GRADIENT_FINISH_LANES = 16

# --- Reorder ---

DIRECT_BATCH = 2
# A block that goes straight from x to y takes runs of at least a cache line from both.
PATCH_BYTES = 128
# A gather takes a load for each element, and wider packs spread a wave's loads over more lines.
MAX_GATHER_PACK = 4
# Four tiles fit in the 64 KiB of an AMD compute unit.
TILE_BYTES = 16 * 1024
# A tile's rows are at least a cache line and at least 64 elements long, where the data allows.
TILE_ROW_BYTES = 128
TILE_ROW_ELEMENTS = 64
# Rows that start at odd addresses share their end sectors with other tiles, so they are longer.
UNALIGNED_TILE_ROW_ELEMENTS = 128
MAX_TILE_ACCESSES = 16
# With shorter runs of y than this, a gather reads whole lines of x anyway and writes in vectors.
MIN_TRANSPOSED_RUN = 8
