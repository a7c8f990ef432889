"""The plans of softmax, the same forward and backward.

How a contiguous row is dealt to threads depends only on its width, its types and the target, so its
sums are taken in the same order in any batch.
"""

from collections.abc import Sequence
from dataclasses import replace

from amd_backend.core.dtypes import DType
from amd_backend.core.layout import Layout
from amd_backend.core.plan import Plan
from amd_backend.devices import Target
from amd_backend.primitives import group_plans, tuning
from amd_backend.primitives.geometry import Team, registers_for
from amd_backend.primitives.groups import Groups
from amd_backend.primitives.row_plans import RowProblem

_PARTIAL_REALS = _SUMMARY_REALS = 2  # backward needs only one of each


def rows_of(x: Layout, axis: int, streamed: Sequence[DType]) -> Groups:
    """With narrower packs, if a thread could not otherwise hold a column of them."""
    rows = Groups(x, set(range(len(x.shape))) - {axis}, may_fold=False)
    if rows.across and rows.members <= tuning.MAX_COLUMN_PACKS:
        pack, itemsize = rows.matrix.pack, sum(element.itemsize for element in streamed)
        while pack > 1 and rows.members * pack * itemsize > tuning.MAX_COLUMN_BYTES:
            pack //= 2
        rows.matrix = rows.matrix._replace(pack=pack)
    return rows


def rows_in_registers(problem: RowProblem, target: Target) -> Plan | str:
    if problem.constants["ACROSS"]:
        return group_plans.ACROSS
    registers = tuning.SOFTMAX_HELD_REGISTERS * len(problem.streamed)
    if isinstance(team := problem.holding_team(registers), str):
        return team
    if team.packs == 1 and team.lanes > 1:  # too few bytes would be in flight
        team = problem.team(2, team.lanes // 2)
    return _held(problem, team, target)


def columns_in_registers(problem: RowProblem, target: Target) -> Plan | str:
    members, pack = problem.members, problem.pack
    if not (problem.constants["ACROSS"] and 0 < members <= tuning.MAX_COLUMN_PACKS):
        return f"its rows are not columns of 1 to {tuning.MAX_COLUMN_PACKS} elements"
    columns = replace(problem, groups=problem.groups // pack, members=members * pack)
    return _held(columns, columns.team(members, 1), target)


def rows_in_cache(problem: RowProblem, target: Target) -> Plan | str:
    file = _file(problem, "in_cache")
    return group_plans.in_cache(problem, target, file, "softmax_in_cache", any_batch=True)


def split_rows(problem: RowProblem, target: Target) -> Plan:
    if not problem.members:  # which may have any number of rows, and must take no scratch for them
        problem = replace(problem, groups=0)
    kernels, summed = ("scan_parts", "finish_rows", "write_parts"), len(problem.streamed)
    constants, arguments, launches = group_plans.in_parts(
        problem, target, kernels, summed, _PARTIAL_REALS, any_batch=True
    )
    arguments |= problem.take("summaries", problem.groups, _SUMMARY_REALS)
    return problem.plan(_file(problem, "split"), tuning.THREADS, constants, arguments, launches)


def _file(problem: RowProblem, strategy: str) -> str:
    return f"softmax/{'backward' if 'dx' in problem.arguments else 'forward'}_{strategy}.hip"


def _held(problem: RowProblem, team: Team, target: Target) -> Plan:
    powers = team.packs * registers_for(problem.pack * problem.real.itemsize)
    room = max(tuning.MAX_POWER_REGISTERS, team.packs * problem.pack_registers)
    keeps = powers <= room and not problem.constants["LOG"]
    file = _file(problem, "in_registers")
    return problem.in_registers(file, "softmax_rows", team, target, KEEPS_POWERS=keeps)


VARIANTS = (rows_in_registers, columns_in_registers, rows_in_cache, split_rows)
