"""The executor of reduce."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from amd_backend.core import promotion
from amd_backend.core.dtypes import (
    F64,
    NUMERIC,
    S64,
    DType,
    DTypeLike,
    has_full_range,
    is_integer,
    value_range,
)
from amd_backend.core.epilogue import Epilogue
from amd_backend.core.executor import Executor
from amd_backend.core.layout import Layout
from amd_backend.core.operands import Instance, Matrix, View
from amd_backend.core.options import as_axes, as_choice, as_flag, as_number
from amd_backend.core.ports import OutLayouts, Ports
from amd_backend.core.post_ops import PostOp
from amd_backend.core.promotion import Whole
from amd_backend.core.tags import Format
from amd_backend.devices import DeviceLike
from amd_backend.primitives.norm import INPUT_TYPES, check_eps
from amd_backend.primitives.reduce import variants

_EXTREMES = {"max": "Largest", "min": "Smallest"}
NORMS = ("norm_lp_max", "norm_lp_sum", "norm_lp_power_p_max", "norm_lp_power_p_sum")
OPS = ("max", "min", "sum", "mul", "mean", *NORMS)


class Reduce(Executor):
    """A reduction, planned for these layouts. Its result is y."""

    _variants = variants.VARIANTS

    def __init__(
        self,
        x: Layout,
        op: str,
        axis: int | Sequence[int] | None = None,
        *,
        keepdims: bool = False,
        p: float = 2,
        eps: float = 0,
        dtype: DTypeLike = None,
        post_ops: Sequence[PostOp] = (),
        out: OutLayouts = None,
        device: DeviceLike = None,
    ) -> None:
        ports = Ports("y", out)
        ports.add_input("x", x, types=INPUT_TYPES)
        op, rank = as_choice("op", op, OPS), len(x.shape)
        reduced = range(rank) if axis is None else as_axes(axis, rank)
        kept = [logical for logical in range(rank) if logical not in reduced]
        members = math.prod(x.shape[logical] for logical in reduced)
        element, real = _types(ports, op, members, dtype, post_ops)
        groups = variants.ReducedGroups(x, kept, real)
        if op in ("max", "min") and not groups.members:
            raise ValueError(
                f"x has shape {x.shape}, with nothing to reduce; {op} needs an element"
            )

        # The result's own axes, in x's memory order.
        shown = list(range(rank)) if as_flag("keepdims", keepdims) else kept
        shape = tuple(x.shape[logical] if logical in kept else 1 for logical in shown)
        order = Format(tuple(shown.index(a) for a in x.format.order if a in shown))
        axes = [a._replace(logical=shown.index(a.logical)) for a in groups.list.inner]
        results = Matrix(shape, (), axes, groups.list.pack)
        y = ports.add_result("y", Layout(shape, element, str(order)), over=["x"])

        p, eps = as_number("p", p, 1, value_range(real)[1]), check_eps(eps, real)
        epilogue = Epilogue(ports, real, post_ops, {}).arguments(results)
        views = groups.matrix.view("x", x), results.view("y", y)
        super().__init__(reduction(groups, op, *views, epilogue, p, eps), ports, device)


def _types(
    ports: Ports, op: str, members: int, dtype: DTypeLike, post_ops: Sequence[PostOp]
) -> tuple[DType, DType]:
    """The result's type and the arithmetic's."""
    x = ports.layouts["x"].element
    total = Whole.of_type(x) if op in (*_EXTREMES, "sum", "mul") else None
    if total and op == "sum":
        total = Whole(total.low * members, total.high * members)
    elif total and op == "mul":
        total = Whole(-(2**64), 2**64)  # past any type
    result = promotion.after_post_ops(total, post_ops, ports)
    default = promotion.default_type([x], result)
    if op in ("sum", "mul") and is_integer(default):
        default = S64
    element = ports.result_type(dtype, default, NUMERIC)
    real = promotion.compute_type([S64 if total and op == "sum" else x], element, result)
    return element, F64 if op == "mul" and real != S64 else real


def reduction(
    groups: variants.ReducedGroups,
    op: str,
    x: View,
    y: View,
    epilogue: Mapping[str, Any],
    p: float = 2.0,
    eps: float = 0.0,
) -> variants.Reduction:
    """y and the epilogue have an element for each group."""
    p, root = p if op in NORMS else 1.0, op in ("norm_lp_max", "norm_lp_sum")
    power = int(p) if p in (1, 2) else 0
    numbers: tuple[float, ...] = ()
    if op in _EXTREMES:
        combiner = _EXTREMES[op]
    elif groups.real == S64:
        combiner = "MultiplyModular" if op == "mul" else "AddModular"
    elif op == "mul":
        combiner = "MultiplyScaled"
    elif has_full_range(groups.x.element) if power else root:
        # A scaled term stays below 2^60, or 2^10 where the root's error grows with its logarithm.
        combiner, numbers = "AddScaled", (p, 2 ** ((60 if power else 10) / p))
    else:
        combiner = "Add"
    arguments: dict[str, Any] = {
        "x": x,
        "y": y,
        "combiner": Instance(f"struct {combiner}", (), numbers),
        "members": float(groups.members),
        "p": p,
        "eps": eps,
        "root_of_eps": eps ** (1 / p),
        **epilogue,
    }
    constants = {"MEAN": op == "mean", "NORM": op in NORMS, "POWER": power, "ROOT": root}
    constants["EPS_IS_FLOOR"] = op.endswith("_max")
    problem = groups.problem([groups.x.element], constants, arguments)
    return variants.Reduction("reduce/reduce.hip", problem, 1 + combiner.endswith("Scaled"))
