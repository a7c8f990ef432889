"""What the norms have in common: their types, their statistics and their gradients."""

from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from amd_backend.core.arrays import Array
from amd_backend.core.dtypes import (
    EIGHT_BIT,
    FLOATS,
    INTEGERS,
    DType,
    DTypeLike,
    arithmetic_type,
    is_integer,
    value_range,
)
from amd_backend.core.layout import Layout
from amd_backend.core.op import BackwardOp, Op
from amd_backend.core.operands import Matrix, View
from amd_backend.core.options import as_flag, as_number, require_together
from amd_backend.core.ports import Ports
from amd_backend.core.post_ops import PostOp
from amd_backend.core.saved import Gradients
from amd_backend.loops.reductions.loop import ReductionLoop

INPUT_TYPES = (*FLOATS, *INTEGERS)
STATISTICS_VALUES = 4


@dataclass(slots=True, eq=False)
class NormGradients(Gradients):
    dscale: Array | None = None
    dshift: Array | None = None


@dataclass(slots=True, eq=False)
class ResidualNormGradients(NormGradients):
    dresidual: Array | None = None


def result_type(ports: Ports, dtype: DTypeLike, quantized: bool = False) -> DType:
    """By default an integer x gives floats, unless the result is to be `quantized` like x."""
    x = ports.layouts["x"].element
    default = arithmetic_type(x) if is_integer(x) and not quantized else x
    return ports.result_type(dtype, default, list(dict.fromkeys((*FLOATS, *EIGHT_BIT, x))))


def check_eps(eps: float, compute_type: DType) -> float:
    return as_number("eps", eps, 0, value_range(compute_type)[1])


def check_activation(activation: Any, choices: Collection[str | None]) -> None:
    # torch.compile in PyTorch 2.8 cannot trace a union type.
    if not ((activation is None or isinstance(activation, str)) and activation in choices):
        *others, last = (f'"{choice}"' if choice else "None" for choice in choices)
        raise ValueError(f"activation is {activation!r}; it must be {', '.join(others)} or {last}")


class NormOp(Op):
    """A subclass adds `scale` and `shift`, in their places among its own fields."""

    x: Layout
    _: KW_ONLY
    eps: float = 1e-5
    mean: Layout | None = None
    variance: Layout | None = None
    dtype: DTypeLike = None
    post_ops: Sequence[PostOp] = ()
    training: bool = True

    @property
    def centred(self) -> bool:
        """Whether it subtracts a mean."""
        return True

    @property
    def constants(self) -> dict[str, int]:
        """Those that are the same forward and backward."""
        return {"CENTRED": self.centred, "GLOBAL_STATISTICS": self.variance is not None}

    def declare_norm(self, ports: Ports, statistics: Layout, quantized: bool) -> None:
        """Any given statistics, and y."""
        if self.centred:
            require_together(mean=self.mean, variance=self.variance)
        check_eps(self.eps, self.compute_type)
        ports.add_inputs(statistics.shape, mean=self.mean, variance=self.variance)
        ports.add_result("y", self.x.dense(result_type(ports, self.dtype, quantized)), over=["x"])
        as_flag("training", self.training)

    def save_statistics(self, ports: Ports, statistics: Layout) -> None:
        for name in ("mean", "variance") if self.centred else ("variance",):
            ports.add_result(name, statistics, optional=True)

    def statistics_views(self, matrix: Matrix, axis: int) -> dict[str, View | None]:
        """The means and variances: those that it is given, and those that it writes."""
        names = ("mean", "variance")
        fields = {f"given_{name}": name for name in names if getattr(self, name)}
        fields |= {name: port for name, port in self.ports.produced.items() if name in names}
        views = self.views(matrix, *fields.values(), axis=axis)
        return {field: views[port] for field, port in fields.items()}


class NormBackwardOp(BackwardOp):
    _: KW_ONLY
    params: bool = True

    def declare(self, ports: Ports) -> None:
        """dx, and the gradient of each other input that the forward pass had."""
        inputs = self.forward.ports.layouts
        ports.add_result("dx", inputs["x"].dense(), over=["dy"])
        if "residual" in inputs:
            ports.add_result("dresidual", inputs["residual"].dense(), optional=True)
        for name in ("scale", "shift") if as_flag("params", self.params) else ():
            if name in inputs:
                ports.add_result(f"d{name}", inputs[name].dense())


def population(count: int, eps: float) -> dict[str, float]:
    """The kernels' Population."""
    return {"inverse_count": 1 / count if count else 0.0, "eps": float(eps)}


def moments_values(loop: ReductionLoop) -> int:
    """The size of the kernels' Moments, which include a scale if the loop rescales."""
    return 4 + loop.rescales
