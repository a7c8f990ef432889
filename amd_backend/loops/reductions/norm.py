"""What the norms have in common: their types, their statistics and their gradients."""

from dataclasses import dataclass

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
from amd_backend.core.operands import Matrix, View
from amd_backend.core.options import as_flag, as_number
from amd_backend.core.ports import Ports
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


def add_gradients(ports: Ports, forward: Ports, params: bool) -> None:
    """dx, and the gradient of each other input that the forward pass had."""
    inputs = forward.layouts
    ports.add_result("dx", inputs["x"].dense(), over=["dy"])
    if "residual" in inputs:
        ports.add_result("dresidual", inputs["residual"].dense(), optional=True)
    for name in ("scale", "shift") if as_flag("params", params) else ():
        if name in inputs:
            ports.add_result(f"d{name}", inputs[name].dense())


def statistics_views(ports: Ports, matrix: Matrix, axis: int) -> dict[str, View]:
    """A forward pass's means and variances: those that it is given, and those that it writes."""
    fields: dict[str, str] = {}
    for name in ("mean", "variance"):
        if name in ports.layouts and name not in ports.results:
            fields[f"given_{name}"] = name
        if name in ports.produced:
            fields[name] = ports.produced[name]
    return {field: matrix.view(port, ports.layouts[port], axis) for field, port in fields.items()}


def population(count: int, eps: float) -> dict[str, float]:
    """The kernels' Population."""
    return {"inverse_count": 1 / count if count else 0.0, "eps": float(eps)}


def moments_values(loop: ReductionLoop) -> int:
    """The size of the kernels' Moments, which include a scale if the loop rescales."""
    return 4 + loop.rescales
