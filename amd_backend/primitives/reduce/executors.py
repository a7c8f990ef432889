"""The executor of reduce."""

from collections.abc import Mapping, Sequence
from typing import Any

from amd_backend.core.dtypes import EIGHT_BIT, FLOATS, DTypeLike, as_dtype, value_range
from amd_backend.core.epilogue import Epilogue
from amd_backend.core.executor import Executor
from amd_backend.core.layout import Layout
from amd_backend.core.operands import Instance, Matrix, View
from amd_backend.core.options import as_axes, as_choice, as_flag, as_number
from amd_backend.core.ports import OutLayouts, Ports
from amd_backend.core.post_ops import PostOp
from amd_backend.core.tags import Format
from amd_backend.devices import DeviceLike
from amd_backend.primitives.norm import INPUT_TYPES, check_eps
from amd_backend.primitives.reduce import variants

_S32 = as_dtype("s32")
_COMBINERS = {"max": "Largest", "min": "Smallest", "mul": "Multiply"}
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
        ports.add_input("x", x, types=(*INPUT_TYPES, _S32))
        op, rank = as_choice("op", op, OPS), len(x.shape)
        reduced = range(rank) if axis is None else as_axes(axis, rank)
        kept = [logical for logical in range(rank) if logical not in reduced]
        groups = variants.ReducedGroups(x, kept)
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
        result_type = ports.result_type(dtype, x.element, (*FLOATS, _S32, *EIGHT_BIT))
        y = ports.add_result("y", Layout(shape, result_type, str(order)), over=["x"])

        p, eps = as_number("p", p, 1, value_range(groups.real)[1]), check_eps(eps, groups.real)
        epilogue = Epilogue(ports, groups.real, post_ops, {}).arguments(results)
        views = groups.matrix.view("x", x), results.view("y", y)
        super().__init__(reduction(groups, op, *views, epilogue, p, eps), ports, device)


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
    arguments: dict[str, Any] = {
        "x": x,
        "y": y,
        "combiner": Instance(f"struct {_COMBINERS.get(op, 'Add')}", (), ()),
        "members": float(groups.members),
        "p": p,
        "eps": eps,
        **epilogue,
    }
    constants = {
        "MEAN": op == "mean",
        "NORM": op in NORMS,
        "POWER": int(p) if op in NORMS and p in (1, 2) else 0,
        "EPS_IS_FLOOR": op.endswith("_max"),
        "ROOT": op in ("norm_lp_max", "norm_lp_sum"),
    }
    problem = groups.problem([groups.x.element], constants, arguments)
    return variants.Reduction("reduce/reduce.hip", problem)
