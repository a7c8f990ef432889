"""The records of shuffle."""

import math
from functools import partial
from typing import Any

from amd_backend import reference
from amd_backend.checking.dice import NUMERIC_NAMES, Dice, Shape
from amd_backend.checking.outcome import Expectations, Outcome
from amd_backend.checking.record import Record
from amd_backend.checking.tolerance import Expected
from amd_backend.primitives import shuffle


def _expect(call: Outcome) -> Expectations:
    formula = reference.shuffle if "x" in call else reference.shuffle_backward
    results = formula(**call.pick("x", "dy", "groups", "axis"))
    return {name: Expected(value, saturates=False, exact=True) for name, value in results.items()}


def _draw(port: str, dice: Dice, shape: Shape) -> list[str]:
    axis, dtype = dice.pick(range(len(shape))), dice.pick(NUMERIC_NAMES)
    groups = math.gcd(shape[axis], dice.pick((2, 4, 8, 24, 105, 720720)))
    out = dice.out(shape, dtype, 0.4)
    return [f"{port}={dice.array(shape, dtype)}", f"groups={groups}", f"axis={axis}", *out]


_SAMPLES = (
    "=f16:2x12x8x8 groups=3",
    "=bf16:2x48x5x5:nhwc groups=4",
    "=f32:2x20x3x3:nChw16c groups=5",
)


def _record(function: Any, port: str) -> Record:
    return Record(
        function=function,
        expect=_expect,
        draw_arguments=partial(_draw, port),
        plain_call=lambda x: function(x, 4, axis=2),
        tall_arguments=(f"{port}=u8:{{n}}x12x80 groups=3",),
        sample_arguments=[port + line for line in _SAMPLES],
    )


RECORDS = (_record(shuffle.shuffle, "x"), _record(shuffle.shuffle_backward, "dy"))
