"""Softmax, whose variants are the same forward and backward.

How a contiguous row is dealt to threads depends only on its width, its types and the target, so its
sums are taken in the same order in any batch.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, replace
from typing import Any, cast

from amd_backend.core.arrays import Array
from amd_backend.core.dtypes import FLOATS, DType, DTypeLike, arithmetic_type
from amd_backend.core.executor import PublicExecutor
from amd_backend.core.function import Function, Out
from amd_backend.core.layout import Layout
from amd_backend.core.op import Op
from amd_backend.core.options import as_axis, as_flag
from amd_backend.core.plan import Launch, Plan
from amd_backend.core.ports import Ports
from amd_backend.core.post_ops import PostOp
from amd_backend.core.quantities import Quantity
from amd_backend.core.tuning import ProblemClass, choice
from amd_backend.devices import Target
from amd_backend.loops.reductions import plans
from amd_backend.loops.reductions.geometry import Team, registers_for
from amd_backend.loops.reductions.loop import Draft, ReductionLoop
from amd_backend.loops.reductions.norm import INPUT_TYPES, result_type
from amd_backend.loops.reductions.reduction import Reduction, class_of_rows, in_wide_packs
from amd_backend.loops.reductions.tuning import ReductionTuning

_PARTIAL_VALUES = _SUMMARY_VALUES = 2


class SoftmaxTuning(ReductionTuning):
    # Registers of each array that a thread holds, where a team has a row.
    softmax_held_registers: int = choice(16, 8, 32)
    # Exponentials that need more registers than this, and than their x, are worked out twice.
    max_power_registers: int = 32
    # Along a strided axis of up to this length, a thread holds whole rows and combines nothing...
    max_column_packs: int = 32
    # ...in packs narrow enough to make no more than this, which fits two blocks on NVIDIA.
    max_column_bytes: int = 352
    # With this many compute units for each row, a second launch is worth using them all.
    few_rows_units: int = 3


def rows_in_registers(loop: ReductionLoop, target: Target) -> Plan | str:
    if loop.constants["ACROSS"]:
        return plans.ACROSS
    registers = SoftmaxTuning.of(target).softmax_held_registers * len(loop.input_types)
    if isinstance(team := loop.holding_team(registers), str):
        return team
    if team.packs == 1 and team.lanes > 1:  # too few bytes would be in flight
        team = loop.team(2, team.lanes // 2)
    return _held(loop, team, target)


def columns_in_registers(loop: ReductionLoop, target: Target) -> Plan | str:
    tuning = SoftmaxTuning.of(target)
    members, pack = loop.members, loop.pack
    if not (loop.constants["ACROSS"] and 0 < members <= tuning.max_column_packs):
        return f"its rows are not columns of 1 to {tuning.max_column_packs} elements"
    columns = replace(loop, segments=loop.segments // pack, members=members * pack)
    return _held(columns, columns.team(members, 1), target)


def few_rows(loop: ReductionLoop, target: Target) -> Plan | str:
    """It gives the bits of rows_in_cache."""
    if loop.constants["ACROSS"]:
        return plans.ACROSS
    if loop.segments * SoftmaxTuning.of(target).few_rows_units > target.compute_units:
        return f"{loop.segments} rows are enough for a block each"
    if isinstance(objection := rows_in_cache(loop, target), str):
        return objection
    block, wave = plans.block_to_a_segment(loop), target.wave_size
    waves, whole = block.threads // wave, block.in_turns(loop.segments, loop.members, 1)
    reduce = whole._replace(parts=waves, part_step=wave * loop.pack)
    apply = block._replace(threads=wave, lanes=wave).in_chunks(loop.segments, loop.members, 1)
    arguments: dict[str, Any] = {"reduce": reduce.fields, "apply": apply.fields}
    arguments |= loop.temporary("partials", reduce.tiles, _PARTIAL_VALUES)
    launches = [Launch("scan_in_waves", reduce.tiles), Launch("write_in_waves", apply.tiles)]
    constants = {"LANES": wave, "WAVES": waves, "UNROLL": block.unroll}
    return loop.plan(_file(loop, "spread"), wave, Draft(constants, arguments, launches))


def rows_in_cache(loop: ReductionLoop, target: Target) -> Plan | str:
    file = _file(loop, "in_cache")
    return plans.in_cache(loop, target, file, "softmax_in_cache", any_batch=True)


def split_rows(loop: ReductionLoop, target: Target) -> Plan:
    if not loop.members:  # which may have any number of rows, and must take no scratch for them
        loop = replace(loop, segments=0)
    kernels, summed = ("scan_parts", "finish_rows", "write_parts"), len(loop.input_types)
    constants, arguments, launches = plans.in_parts(
        loop, target, kernels, summed, _PARTIAL_VALUES, any_batch=True
    )
    arguments |= loop.temporary("summaries", loop.segments, _SUMMARY_VALUES)
    draft = Draft(constants, arguments, launches)
    return loop.plan(_file(loop, "split"), loop.tuning.threads, draft)


def _file(loop: ReductionLoop, strategy: str) -> str:
    return f"softmax/{'backward' if 'dx' in loop.arguments else 'forward'}_{strategy}.hip"


def _held(loop: ReductionLoop, team: Team, target: Target) -> Plan:
    powers = team.packs * registers_for(loop.pack * loop.compute_type.itemsize)
    room = max(SoftmaxTuning.of(target).max_power_registers, team.packs * loop.pack_registers)
    keeps = powers <= room and not loop.constants["LOG"]
    file = _file(loop, "in_registers")
    return loop.in_registers(file, "softmax_rows", team, target, KEEPS_POWERS=keeps)


VARIANTS = (rows_in_registers, columns_in_registers, few_rows, rows_in_cache, split_rows)


def _rows(x: Layout, axis: int, input_types: Sequence[DType], target: Target) -> Reduction:
    """With wider packs along a row, or narrower ones if a thread could not else hold a column."""
    tuning, rank = SoftmaxTuning.of(target), len(x.shape)
    rows = Reduction(x, set(range(rank)) - {axis % rank}, may_fold=False)
    if rows.across and rows.members <= tuning.max_column_packs:
        pack, itemsize = rows.matrix.pack, sum(element.itemsize for element in input_types)
        while pack > 1 and rows.members * pack * itemsize > tuning.max_column_bytes:
            pack //= 2
        rows.matrix = rows.matrix._replace(pack=pack)
    elif not rows.across:
        rows.matrix = in_wide_packs(rows.matrix, x.element, target)
    return rows


class _AnySoftmaxOp(Op):
    variants = VARIANTS

    def problem_class(self, default: Plan) -> ProblemClass:
        x, axis = next(iter(self.ports.layouts.values())), cast(SoftmaxOp, self).axis
        if default.kernels[0].constants["ACROSS"]:
            return super().problem_class(default)
        return class_of_rows(self, x.element, x.shape[axis])


class SoftmaxOp(_AnySoftmaxOp):
    x: Layout
    axis: int = -1
    log: bool = False
    _: KW_ONLY
    dtype: DTypeLike = None
    src_scale: Quantity = None
    dst_scale: Quantity = None
    post_ops: Sequence[PostOp] = ()

    def declare(self, ports: Ports) -> None:
        as_axis(self.axis, len(ports.add_input("x", self.x, types=INPUT_TYPES).shape))
        as_flag("log", self.log)
        element = result_type(ports, self.dtype, quantized=self.dst_scale is not None)
        ports.add_result("y", self.x.dense(element), over=["x"])

    def loop(self, target: Target) -> ReductionLoop:
        rows = _rows(self.x, self.axis, types := [self.x.element], target)
        arguments = self.views(rows.matrix, "x", "y") | self.epilogue.arguments(rows.matrix)
        return rows.loop(target, self.compute_type, types, {"LOG": bool(self.log)}, arguments)


class SoftmaxBackwardOp(_AnySoftmaxOp):
    dy: Layout
    y: Layout
    axis: int = -1
    log: bool = False
    _: KW_ONLY
    dtype: DTypeLike = None

    main_result = "dx"

    def declare(self, ports: Ports) -> None:
        ports.add_input("y", self.y, ports.add_input("dy", self.dy).shape)
        as_axis(self.axis, len(self.y.shape))
        as_flag("log", self.log)
        element = (
            self.y.element
            if self.dtype is None
            else ports.result_type(self.dtype, self.y.element, FLOATS)
        )
        ports.add_result("dx", self.y.dense(element), over=["dy"])

    @property
    def compute_type(self) -> DType:
        return arithmetic_type(self.y.element)

    def loop(self, target: Target) -> ReductionLoop:
        rows = _rows(self.y, self.axis, types := [self.y.element, self.dy.element], target)
        arguments = self.views(rows.matrix, "dy", "y", "dx")
        return rows.loop(target, self.compute_type, types, {"LOG": bool(self.log)}, arguments)


class Softmax(PublicExecutor, op=SoftmaxOp):
    """Softmax, or its logarithm if `log`, planned for these layouts. Its result is y."""


class SoftmaxBackward(PublicExecutor, op=SoftmaxBackwardOp):
    """The gradient of softmax, from the one at its result y. Its result is dx."""


def softmax(
    x: Array,
    axis: int = -1,
    log: bool = False,
    *,
    dtype: DTypeLike = None,
    src_scale: Array | float | None = None,
    dst_scale: Array | float | None = None,
    post_ops: Sequence[PostOp] = (),
    out: Out = None,
) -> Array:
    """convert(post_ops(src_scale * s) / dst_scale), where s is e^x over its sum along `axis`.

    With `log`, s is the logarithm of that. `src_scale` multiplies s, not x.
    """
    return _forward.run((x, src_scale, dst_scale), (axis, log, dtype), out, post_ops)[0]["y"]


def softmax_backward(
    dy: Array,
    y: Array,
    axis: int = -1,
    log: bool = False,
    *,
    dtype: DTypeLike = None,
    out: Out = None,
) -> Array:
    """The gradient at x, in y's order and by default its type, where y is softmax(x, axis, log)."""
    return _backward.run((dy, y), (axis, log, dtype), out)[0]["dx"]


_forward = Function(softmax, SoftmaxOp)
_backward = Function(softmax_backward, SoftmaxBackwardOp)
