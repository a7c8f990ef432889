"""The variants of layer and RMS norm.

How a row is dealt to threads depends only on its width, its type and the target, so its sums are
taken in the same order in any batch.
"""

from dataclasses import replace

from amd_backend.core.axes import ceil_div
from amd_backend.core.plan import Launch, Plan
from amd_backend.core.tuning import choice
from amd_backend.devices import Target
from amd_backend.devices.target import MAX_THREADS
from amd_backend.loops.reductions.geometry import Split, Team, Walk, registers_for
from amd_backend.loops.reductions.loop import Draft, ReductionLoop
from amd_backend.loops.reductions.norm import STATISTICS_VALUES, moments_values
from amd_backend.loops.reductions.tuning import ReductionTuning

_COLUMN_SUMS_VALUES = 2
_SUMMARY_VALUES = 8
_ROW_SUMS_VALUES = 5


class LayerNormTuning(ReductionTuning):
    # Data registers for each thread. Fewer leave too few bytes in flight; more cost blocks.
    held_registers: int = choice(16, 8, 32)
    # Up to this many lanes, two packs each are as fast as four, and finish a few rows sooner.
    quick_lanes: int = choice(256, 64)
    # Likewise one pack each, for rows that nearly fill this many.
    single_pack_lanes: int = 128
    min_single_packs: int = choice(96, 1024)
    # With narrow packs, a team of more lanes than this does better with twice the packs instead.
    min_spread_lanes: int = 64
    # How many packs of scale and shift load before they are needed. Narrow ones are used sooner.
    ahead: int = choice(2, 1, 4)
    narrow_ahead: int = 4
    # With more narrow packs than this, the extra registers would cost a resident block.
    max_narrow_ahead_packs: int = 16
    # On NVIDIA, packs of under 4 bytes are bound by instructions. So a team that has registers to
    # spare keeps scale and shift, for up to this many rows.
    kept_rounds: int = 2
    kept_threads: int = 128
    max_kept_packs: int = 20
    # A team that would leave many such packs empty does better with half the lanes.
    min_halved_lanes: int = 16
    max_halved_packs: int = 10
    # In place of held_registers, where NVIDIA pieces ragged packs together.
    pieced_registers: int = 24
    # Down columns, a thread starts by loading a pack's parameters, and takes rounds to repay that.
    row_writing_rounds: int = 2

    # Backward, large blocks leave few partial sums. With more, NVIDIA gives under 128 registers.
    gradient_threads: int = choice(512, 256)
    gradient_blocks_per_unit: int = choice(2, 1, 4)
    # Each column costs a thread two registers of sums, besides its data.
    gradient_columns: int = choice(16, 8, 32)
    # Registers that go to addresses and temporaries.
    spare_registers: int = 28
    # What AMD's code objects have besides the registers that grow with a thread's packs.
    amd_spare_registers: int = 18
    # The temporaries grow with the data: past these, AMD's compilers spill even with 256 registers.
    max_gradient_registers: int = 160
    max_gradient_packs: int = 20
    # Up to this many rows, reading them again for the parameter gradients beats a second launch.
    few_rows: int = 16


def rows_in_registers(loop: ReductionLoop, target: Target, alike: bool = True) -> Plan | str:
    """Rows are `alike` if they all have the same scale and shift."""
    tuning = LayerNormTuning.of(target)
    pieced = loop.is_ragged and not target.is_amd
    if isinstance(team := _forward_team(loop, tuning, pieced), str):
        return team
    early = loop.is_narrow and team.packs <= tuning.max_narrow_ahead_packs
    ahead = 1 if pieced else min(team.packs, tuning.narrow_ahead if early else tuning.ahead)
    spare = team.packs <= tuning.max_kept_packs and team.lanes <= tuning.min_spread_lanes
    keeps = alike and spare and loop.has("shift") and loop.pack_bytes < 4 and not target.is_amd
    constants = {"AHEAD": team.packs if keeps else ahead, "KEEPS_PARAMETERS": keeps}
    # Left alone, piecing takes so many registers that few blocks fit. A residual does need them.
    if pieced and team.lanes < MAX_THREADS and not loop.has("residual"):
        constants["MIN_BLOCKS"] = MAX_THREADS // loop.block_for(team, target)
    if keeps:
        loop = replace(loop, tuning=replace(tuning, threads=tuning.kept_threads))
    file, rounds = "layer_norm/forward_in_registers.hip", tuning.kept_rounds if keeps else 1
    return loop.in_registers(file, "normalize_rows", team, target, None, rounds, **constants)


def _forward_team(loop: ReductionLoop, tuning: LayerNormTuning, pieced: bool) -> Team | str:
    pieced_registers = min(tuning.pieced_registers, tuning.max_held_registers)
    team = loop.holding_team(pieced_registers if pieced else tuning.held_registers)
    if isinstance(team, str):
        return team
    if loop.pack_bytes < 4:
        if team.lanes > tuning.min_spread_lanes:
            return loop.team(tuning.max_held_registers, team.lanes)
        half = Team.holding(loop.segment_packs, max(team.lanes // 2, tuning.min_halved_lanes))
        if half.lanes < team.lanes and half.packs <= tuning.max_halved_packs:
            return half
    elif not loop.is_narrow:
        if tuning.min_single_packs <= loop.segment_packs <= tuning.single_pack_lanes:
            return loop.team(1, tuning.single_pack_lanes)
        if team.packs == 4 and team.lanes < tuning.quick_lanes:
            return loop.team(2, tuning.quick_lanes)
    return team


def split_rows(loop: ReductionLoop, target: Target) -> Plan:
    tuning = LayerNormTuning.of(target)
    walk = Walk(False, tuning.threads, tuning.threads, loop.pack, loop.row_unroll(target))
    reduce = _row_parts(loop, walk)
    columns = walk._replace(across=True, lanes=_column_lanes(loop))
    apply = columns.in_chunks(loop.members, loop.segments, tuning.row_writing_rounds)
    kernels = ("partial_moments", "finish_statistics", "normalize")
    lanes = tuning.finish_lanes
    constants, arguments, launches = loop.three_launches(kernels, reduce, apply, lanes)
    constants |= {"UNROLL": walk.unroll, "COLUMN_LANES": columns.lanes}
    arguments |= loop.temporary("partials", reduce.parts * loop.segments, moments_values(loop))
    arguments |= loop.temporary("statistics", loop.segments, STATISTICS_VALUES)

    dynamic = loop.constants["DYNAMIC"]
    scan = walk.in_chunks(loop.segments, dynamic * loop.members, tuning.row_part_rounds)
    finish, _ = loop.finishing(loop.segments, scan.parts, walk.threads, lanes)
    arguments |= {"scan": scan.fields, "scan_finish": finish.fields}
    arguments |= loop.temporary("partial_magnitudes", scan.parts * loop.segments, 1)
    if dynamic:
        launches[2:2] = [
            Launch("partial_magnitudes", scan.tiles),
            Launch("finish_scales", finish.tiles),
        ]
    draft = Draft(constants, arguments, launches)
    return loop.plan("layer_norm/forward_split.hip", walk.threads, draft)


def gradient_rows_in_registers(loop: ReductionLoop, target: Target) -> Plan | str:
    tuning = LayerNormTuning.of(target)
    if not loop.members:
        return "there is nothing to hold"
    threads, x = tuning.gradient_threads, loop.input_types[0]
    most_resident = tuning.gradient_blocks_per_unit
    x_registers = registers_for(loop.pack * x.itemsize)
    packs_each = max(1, tuning.gradient_columns // max(loop.pack, 2 * x_registers))
    team = loop.team(packs_each, threads)
    if loop.is_narrow and team.lanes > tuning.min_spread_lanes:
        team = loop.team(2 * packs_each, threads)
    elif loop.is_narrow:  # its threads have few registers, so smaller blocks leave fewer unused
        threads, most_resident = threads // 2, 2 * most_resident

    # Counted for the fullest call on this type, so that options do not change the order of sums.
    sums = team.packs * loop.pack * _COLUMN_SUMS_VALUES * registers_for(loop.compute_type.itemsize)
    needed = tuning.spare_registers + sums + 2 * team.packs * x_registers
    available = min(target.registers // threads, tuning.max_gradient_registers)
    if needed > available or team.packs > tuning.max_gradient_packs:
        return f"{loop.members} elements and their sums do not fit in the registers of a block"
    with_next_row = needed + team.packs * (loop.pack_registers + x_registers)
    prefetch = with_next_row <= available
    used = max(with_next_row, _amd_registers(loop, team, target) if target.is_amd else 0)
    resident = max(1, target.registers // threads // used) if prefetch else 1
    resident = min(resident, most_resident)

    tiles = ceil_div(loop.segments, threads // team.lanes)
    rounds = ceil_div(tiles, target.compute_units * resident)
    blocks = min(ceil_div(tiles, max(rounds, 1)), target.max_blocks)
    constants, arguments, finish = _column_finish(loop, blocks, threads, revisits=True)
    constants |= {**team.constants, "PREFETCH": prefetch, "RESIDENT": resident}
    constants |= {"FEW_ROWS": tuning.few_rows, "NARROW": loop.is_narrow}
    arguments |= {**loop.rows_argument, "row_blocks": blocks}
    file = "layer_norm/backward_in_registers.hip"
    rows = Launch("row_gradients", blocks, resident=resident, prefetches=prefetch)
    two_launches = loop.plan(file, threads, Draft(constants, arguments, [rows, finish]))
    # Further blocks of one launch can sum the columns of a few rows, unless dx replaces their dy.
    rows = rows._replace(tiles=loop.segments + ceil_div(loop.members, threads))
    if 0 < loop.segments <= tuning.few_rows and finish.tiles and rows.tiles <= target.max_blocks:
        spread = arguments | {"row_blocks": loop.segments}
        one_launch = loop.plan(file, threads, Draft(constants, spread, [rows]))
        return Plan(one_launch.steps, in_place=two_launches.steps)
    return two_launches


def _amd_registers(loop: ReductionLoop, team: Team, target: Target) -> int:
    """About how many AMD's compilers give a thread that loads its next row during this one."""
    widened = loop.pack * registers_for(loop.compute_type.itemsize)
    sums = loop.has("dscale") + loop.has("dshift")
    # For each pack: both rows, x and dy widened, the sums down its columns, and its offsets.
    each = 2 * loop.pack_registers + (2 + sums) * widened + (2 if loop.is_narrow else 1)
    each += widened * loop.is_ragged  # the last pack is held twice: as it is, and its own part
    if scale := loop.arguments["scale"]:
        each += registers_for(loop.pack * scale.element.itemsize)
        # Measured: with a residual, hipRTC 6 takes this many more for a scale that is wider than x.
        if loop.has("dresidual") and scale.element.bits > loop.input_types[0].bits:
            each += widened
    return LayerNormTuning.of(target).amd_spare_registers + team.packs * each


def gradient_split_rows(loop: ReductionLoop, target: Target) -> Plan:
    tuning = loop.tuning
    threads, unroll = tuning.threads, loop.row_unroll(target, len(loop.input_types))
    reduce = _row_parts(loop, Walk(False, threads, threads, loop.pack, unroll))
    columns = Walk(True, threads, _column_lanes(loop), loop.pack, unroll)
    apply = columns.filling(loop.members, loop.segments, target, tuning.reducing_blocks_per_unit)
    kernels = ("partial_row_sums", "finish_row_sums", "column_gradients")
    _, arguments, launches = loop.three_launches(
        kernels, reduce, apply, tuning.gradient_finish_lanes
    )
    constants, column_arguments, finish = _column_finish(loop, apply.parts, threads)
    constants |= {"UNROLL": unroll, "COLUMN_LANES": columns.lanes}
    arguments |= column_arguments
    arguments |= loop.temporary("row_partials", reduce.parts * loop.segments, _ROW_SUMS_VALUES)
    arguments |= loop.temporary("summaries", loop.segments, _SUMMARY_VALUES)
    file = "layer_norm/backward_split.hip"
    return loop.plan(file, threads, Draft(constants, arguments, [*launches, finish]))


def _column_lanes(loop: ReductionLoop) -> int:
    return loop.tuning.column_lanes * (2 if loop.is_narrow else 1)


def _row_parts(loop: ReductionLoop, walk: Walk) -> Split:
    summed = 0 if loop.constants["GLOBAL_STATISTICS"] else loop.members
    return walk.in_chunks(loop.segments, summed, loop.tuning.row_part_rounds)


def _column_finish(
    loop: ReductionLoop, parts: int, threads: int, revisits: bool = False
) -> tuple[dict[str, int], dict[str, object], Launch]:
    """Totals the parameter gradients, unless they are unwanted or were in one part all along.

    Even one part has scratch, if its block `revisits` it.
    """
    wanted, lanes = loop.has("dscale", "dshift"), loop.tuning.gradient_finish_lanes
    needed = wanted and parts != 1
    count = (needed or (wanted and revisits)) * parts * loop.members
    split, constants = loop.finishing(loop.members, parts, threads, lanes)
    arguments = loop.temporary("column_partials", count, _COLUMN_SUMS_VALUES)
    launch = Launch("finish_parameter_gradients", needed * split.tiles)
    return constants, {**arguments, "column_finish": split.fields}, launch


FORWARD = (rows_in_registers, split_rows)
BACKWARD = (gradient_rows_in_registers, gradient_split_rows)
