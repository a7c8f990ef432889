"""What the norms share: their types, their options and their statistics."""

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
from amd_backend.core.options import as_number
from amd_backend.core.ports import Ports

INPUT_TYPES = (*FLOATS, *INTEGERS)


def result_type(ports: Ports, dtype: DTypeLike, quantized: bool = False) -> DType:
    """By default an integer x gives floats, unless the result is to be `quantized` like x."""
    x = ports.layouts["x"].element
    default = arithmetic_type(x) if is_integer(x) and not quantized else x
    return ports.result_type(dtype, default, list(dict.fromkeys((*FLOATS, *EIGHT_BIT, x))))


def check_eps(eps: float, real: DType) -> float:
    return as_number("eps", eps, 0, value_range(real)[1])


def named_scales(src_scale: object, dst_scale: object) -> dict[str, object]:
    return {"src_scale": src_scale, "dst_scale": dst_scale}


def check_unscaled(scaled: bool) -> None:
    if scaled:
        raise ValueError(
            "the forward pass had src_scale or dst_scale; a quantized result has no backward pass"
        )


def population(count: int, eps: float) -> dict[str, float]:
    """The kernels' Population."""
    return {"inverse_count": 1 / count if count else 0.0, "eps": eps}
