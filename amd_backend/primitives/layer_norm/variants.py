"""The plans of layer and RMS norm.

How a row is dealt to threads depends only on its width, its type and the target, so its sums are
taken in the same order in any batch.
"""

from amd_backend.core.plan import Launch, Plan
from amd_backend.devices import Target
from amd_backend.primitives import tuning
from amd_backend.primitives.geometry import (
    Split,
    Team,
    Walk,
    batch_for,
    ceil_div,
    finishing,
    registers_for,
)
from amd_backend.primitives.row_plans import STATISTICS_REALS, RowProblem

_COLUMN_SUMS_REALS = 2
_SUMMARY_REALS = 8
_ROW_SUMS_REALS = 5


def rows_in_registers(problem: RowProblem, target: Target) -> Plan | str:
    if isinstance(team := problem.holding_team(tuning.HELD_REGISTERS), str):
        return team
    if problem.is_narrow:
        if problem.pack_bytes < 4 and team.lanes > tuning.MIN_SPREAD_LANES:
            team = problem.team(tuning.MAX_HELD_REGISTERS, team.lanes)
    elif tuning.MIN_SINGLE_PACKS <= problem.members // problem.pack <= tuning.SINGLE_PACK_LANES:
        team = problem.team(1, tuning.SINGLE_PACK_LANES)
    elif team.packs == 4 and team.lanes < tuning.QUICK_LANES:
        team = problem.team(2, tuning.QUICK_LANES)
    ahead = min(team.packs, tuning.NARROW_AHEAD if problem.is_narrow else tuning.AHEAD)
    file = "layer_norm/forward_in_registers.hip"
    return problem.in_registers(file, "normalize_rows", team, target, AHEAD=ahead)


def split_rows(problem: RowProblem, target: Target) -> Plan:
    walk = Walk(
        False,
        tuning.THREADS,
        tuning.THREADS,
        problem.pack,
        batch_for(problem.pack_bytes, tuning.BATCH_BYTES),
    )
    reduce = _row_parts(problem, walk)
    columns = walk._replace(across=True, lanes=_column_lanes(problem))
    apply = columns.in_chunks(problem.members, problem.groups, tuning.ROW_WRITING_ROUNDS)
    kernels = ("partial_moments", "finish_statistics", "normalize")
    constants, arguments, launches = problem.three_steps(
        kernels, reduce, apply, tuning.FINISH_LANES
    )
    constants |= {"BATCH": walk.batch, "COLUMN_LANES": columns.lanes}
    arguments |= problem.take("partials", reduce.parts * problem.groups, problem.moments_reals)
    arguments |= problem.take("statistics", problem.groups, STATISTICS_REALS)

    dynamic = problem.constants["DYNAMIC"]
    scan = walk.in_chunks(problem.groups, dynamic * problem.members, tuning.ROW_PART_ROUNDS)
    finish, _ = finishing(problem.groups, scan.parts, walk.threads, tuning.FINISH_LANES)
    arguments |= {"scan": scan.fields, "scan_finish": finish.fields}
    arguments |= problem.take("partial_magnitudes", scan.parts * problem.groups, 1)
    if dynamic:
        launches[2:2] = [
            Launch("partial_magnitudes", scan.tiles),
            Launch("finish_scales", finish.tiles),
        ]
    return problem.plan(
        "layer_norm/forward_split.hip", walk.threads, constants, arguments, launches
    )


def gradient_rows_in_registers(problem: RowProblem, target: Target) -> Plan | str:
    if not problem.members:
        return "there is nothing to hold"
    threads, x = tuning.GRADIENT_THREADS, problem.streamed[0]
    x_registers = registers_for(problem.pack * x.itemsize)
    packs_each = max(1, tuning.GRADIENT_COLUMNS // max(problem.pack, 2 * x_registers))
    team = problem.team(packs_each, threads)
    if problem.is_narrow and team.lanes > tuning.MIN_SPREAD_LANES:
        team = problem.team(2 * packs_each, threads)

    # Counted for the fullest call on this type, so that options do not change the order of sums.
    sums = team.packs * problem.pack * _COLUMN_SUMS_REALS * registers_for(problem.real.itemsize)
    needed = tuning.SPARE_REGISTERS + sums + 2 * team.packs * x_registers
    available = min(target.registers // threads, tuning.MAX_GRADIENT_REGISTERS)
    if needed > available or team.packs > tuning.MAX_GRADIENT_PACKS:
        return f"{problem.members} elements and their sums do not fit in the registers of a block"
    with_next_row = needed + team.packs * (problem.pack_registers + x_registers)
    roomy = with_next_row <= available
    used = max(with_next_row, _amd_registers(problem, team)) if target.is_amd else with_next_row
    resident = max(1, target.registers // threads // used) if roomy else 1
    resident = min(resident, tuning.GRADIENT_BLOCKS_PER_UNIT)

    tiles = ceil_div(problem.groups, threads // team.lanes)
    rounds = ceil_div(tiles, target.compute_units * resident)
    blocks = min(ceil_div(tiles, max(rounds, 1)), target.max_blocks)
    constants, arguments, finish = _column_finish(problem, blocks, threads)
    strips = ceil_div(problem.members, threads)
    if (
        0 < problem.groups <= tuning.FEW_ROWS
        and finish.tiles
        and blocks + strips <= target.max_blocks
    ):
        finish = finish._replace(only_if_same=("dx", "dy"))
    else:
        strips = 0
    constants |= {"ROOMY": roomy, "RESIDENT": resident, "FEW_ROWS": tuning.FEW_ROWS}
    return problem.plan(
        "layer_norm/backward_in_registers.hip",
        threads,
        {**team.constants, **constants},
        {**problem.rows, "row_blocks": blocks, **arguments},
        [Launch("row_gradients", blocks + strips, resident=resident, prefetches=roomy), finish],
    )


def _amd_registers(problem: RowProblem, team: Team) -> int:
    """About how many AMD's compilers give a thread that loads its next row during this one."""
    widened = problem.pack * registers_for(problem.real.itemsize)
    sums = len({"dscale", "dshift"} & problem.arguments.keys())
    # For each pack: both rows, x and dy widened, the sums down its columns, and its offsets.
    each = 2 * problem.pack_registers + (2 + sums) * widened + (2 if problem.is_narrow else 1)
    if scale := problem.arguments.get("scale"):
        each += registers_for(problem.pack * scale.element.itemsize)
        # Measured: with a residual, hipRTC 6 takes this many more for a scale that is wider than x.
        if "dresidual" in problem.arguments and scale.element.bits > problem.streamed[0].bits:
            each += widened
    return tuning.AMD_SPARE_REGISTERS + team.packs * each


def gradient_split_rows(problem: RowProblem, target: Target) -> Plan:
    threads, batch = tuning.THREADS, batch_for(problem.pack_bytes, tuning.BATCH_BYTES)
    reduce = _row_parts(problem, Walk(False, threads, threads, problem.pack, batch))
    columns = Walk(True, threads, _column_lanes(problem), problem.pack, batch)
    apply = columns.filling(
        problem.members, problem.groups, target, tuning.REDUCING_BLOCKS_PER_UNIT
    )
    kernels = ("partial_row_sums", "finish_row_sums", "column_gradients")
    _, arguments, launches = problem.three_steps(
        kernels, reduce, apply, tuning.GRADIENT_FINISH_LANES
    )
    constants, column_arguments, finish = _column_finish(problem, apply.parts, threads)
    constants |= {"BATCH": batch, "COLUMN_LANES": columns.lanes}
    arguments |= column_arguments
    arguments |= problem.take("row_partials", reduce.parts * problem.groups, _ROW_SUMS_REALS)
    arguments |= problem.take("summaries", problem.groups, _SUMMARY_REALS)
    file = "layer_norm/backward_split.hip"
    return problem.plan(file, threads, constants, arguments, [*launches, finish])


def _column_lanes(problem: RowProblem) -> int:
    return tuning.COLUMN_LANES * (2 if problem.is_narrow else 1)


def _row_parts(problem: RowProblem, walk: Walk) -> Split:
    summed = 0 if problem.constants["GLOBAL_STATISTICS"] else problem.members
    return walk.in_chunks(problem.groups, summed, tuning.ROW_PART_ROUNDS)


def _column_finish(
    problem: RowProblem, parts: int, threads: int
) -> tuple[dict[str, int], dict[str, object], Launch]:
    """Totals the parameter gradients, unless they are unwanted or were in one part all along."""
    needed = parts != 1 and not {"dscale", "dshift"}.isdisjoint(problem.arguments)
    split, constants = finishing(problem.members, parts, threads, tuning.GRADIENT_FINISH_LANES)
    arguments = problem.take(
        "column_partials", needed * parts * problem.members, _COLUMN_SUMS_REALS
    )
    launch = Launch("finish_parameter_gradients", needed * split.tiles)
    return constants, {**arguments, "column_finish": split.fields}, launch


FORWARD = (rows_in_registers, split_rows)
BACKWARD = (gradient_rows_in_registers, gradient_split_rows)
