"""The plans of any reduction whose kernel file is built on hip_kernels/reduce/reduction.h."""

from collections.abc import Collection
from typing import NamedTuple

from amd_backend.core.dtypes import DType
from amd_backend.core.layout import Layout
from amd_backend.core.plan import Launch, Plan
from amd_backend.devices import Target
from amd_backend.primitives import group_plans, tuning
from amd_backend.primitives.geometry import (
    Split,
    Walk,
    batch_for,
    ceil_div,
    finishing,
    next_power_of_two,
)
from amd_backend.primitives.groups import Groups
from amd_backend.primitives.row_plans import RowProblem


class ReducedGroups(Groups):
    """Where threads own whole columns, the `list` of results is in packs as well."""

    def __init__(self, x: Layout, kept: Collection[int], real: DType | None = None) -> None:
        super().__init__(x, kept, real=real)
        if _is_short(self.across, self._fold, self.members):
            self.list = self.list._replace(pack=self.matrix.pack)


class Reduction(NamedTuple):
    file: str
    """It has the kernels reduce_groups and finish_groups."""
    problem: RowProblem
    """From ReducedGroups."""
    total_reals: int = 1
    """The size of a partial total."""


def short_columns(reduction: Reduction, target: Target) -> Plan | str:
    problem = reduction.problem
    if not _is_short(bool(problem.constants["ACROSS"]), problem.fold, problem.members):
        return f"its groups are not columns of up to {tuning.MAX_OWN_MEMBERS} members"
    batch = _batch(problem, tuning.BATCH_BYTES)
    walk = Walk(True, tuning.THREADS, tuning.THREADS, problem.pack, batch)
    whole = walk.in_turns(problem.groups, problem.members, 1)
    return _plan(reduction, target, walk, whole, own_columns=True)


def whole_groups(reduction: Reduction, target: Target) -> Plan | str:
    if reduction.problem.fold > 1:
        return group_plans.FOLDED
    walk, split = _tiles(reduction.problem, target)
    if split.parts > 1:
        return f"{split.groups} groups would leave most compute units idle"
    return _plan(reduction, target, walk, split)


def split_groups(reduction: Reduction, target: Target) -> Plan:
    return _plan(reduction, target, *_tiles(reduction.problem, target))


def _is_short(across: bool, fold: int, members: int) -> bool:
    return across and fold == 1 and members <= tuning.MAX_OWN_MEMBERS


def _batch(problem: RowProblem, batch_bytes: int) -> int:
    return batch_for(len(problem.streamed) * problem.pack_bytes, batch_bytes)


def _tiles(problem: RowProblem, target: Target) -> tuple[Walk, Split]:
    """In one part if that is soon done, and otherwise in as many as fill the GPU."""
    walk = group_plans.walk_for(problem)._replace(batch=_batch(problem, tuning.LARGE_BATCH_BYTES))
    per_unit = tuning.ACROSS_BLOCKS_PER_UNIT if walk.across else tuning.REDUCING_BLOCKS_PER_UNIT
    per_unit *= 2 if problem.is_narrow else 1
    if not walk.across:
        batch = _batch(problem, tuning.BATCH_BYTES)
        batches = ceil_div(problem.members, problem.pack * batch)
        walk = walk._replace(lanes=tuning.THREADS)
        if batches <= tuning.SHORT_TEAM_LANES * tuning.SHORT_TEAM_ROUNDS:
            lanes = min(next_power_of_two(batches), tuning.SHORT_TEAM_LANES)
            walk = walk._replace(lanes=lanes, batch=batch)
    columns, rows = problem.groups * problem.fold, problem.members // problem.fold
    whole = walk.in_turns(columns, rows, 1)
    quick = whole.rounds <= tuning.MAX_UNSPLIT_ROUNDS
    return walk, whole if quick else walk.filling(columns, rows, target, per_unit)


def _plan(
    reduction: Reduction, target: Target, walk: Walk, split: Split, own_columns: bool = False
) -> Plan:
    file, problem, total_reals = reduction
    partials = split.parts * problem.fold  # of each group
    lanes = group_plans.finish_lanes(problem)
    finish, constants = finishing(problem.groups * (partials > 1), partials, walk.threads, lanes)
    constants |= {"LANES": walk.lanes, "BATCH": walk.batch, "OWN_COLUMNS": own_columns}
    constants |= {"OVERSIZED": split.tiles > target.max_blocks}
    arguments = problem.take("partials", finish.groups * partials, total_reals)
    arguments |= {"reduce": split.fields, "finish": finish.fields}
    launches = [Launch("reduce_groups", split.tiles), Launch("finish_groups", finish.tiles)]
    return problem.plan(file, walk.threads, constants, arguments, launches)


VARIANTS = (short_columns, whole_groups, split_groups)
