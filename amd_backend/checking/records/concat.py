"""The record of concat."""

import numpy as np

from amd_backend import reference
from amd_backend.checking.dice import NUMERIC_NAMES, Dice, Shape
from amd_backend.checking.outcome import Expectations, Outcome
from amd_backend.checking.record import Record
from amd_backend.checking.tolerance import Expected
from amd_backend.core.dtypes import value_range
from amd_backend.core.ports import listed_port
from amd_backend.primitives.concat import concat

_MOST_ARRAYS = 4


def _expect(call: Outcome) -> Expectations:
    """Only a conversion saturates: an array of y's type keeps its infinities."""
    layouts = call.executor.ports.layouts
    result, arrays = layouts["y"].element, list(call["arrays"])
    for n, x in enumerate(arrays):
        if result.bits == 8 and layouts[listed_port(n)].element != result:
            arrays[n] = np.clip(x, *value_range(result))
    y = reference.concat(arrays, call.get("axis", 0))["y"]
    return {"y": Expected(y, saturates=False, exact=True)}


def _draw(dice: Dice, shape: Shape) -> list[str]:
    """The result has this shape."""
    axis, dtype = dice.pick(range(len(shape))), dice.pick(NUMERIC_NAMES)
    cuts = [int(shape[axis] * dice.pick((0, 0.25, 0.5, 0.7))) for _ in range(_MOST_ARRAYS - 1)]
    cuts = sorted(cuts[: dice.pick(range(_MOST_ARRAYS))])
    arrays = [
        dice.array((*shape[:axis], end - start, *shape[axis + 1 :]), dice.pick((dtype, "f32")))
        for start, end in zip([0, *cuts], [*cuts, shape[axis]], strict=True)
    ]
    return [f"arrays={'/'.join(arrays)}", f"axis={axis}", *dice.result(shape, post_ops=False)]


RECORDS = (
    Record(
        function=concat,
        expect=_expect,
        draw_arguments=_draw,
        plain_call=lambda x: concat([x, x], 1),
        tall_arguments=("arrays=f16:{n}x600/f16:{n}x400 axis=1",),
        sample_arguments=(
            "arrays=f16:2x16x5x5/f16:2x8x5x5 axis=1",
            "arrays=bf16:2x3x9x9:nhwc/f32:2x8x9x9:nhwc/u8:2x5x9x9 axis=1",
            "arrays=f32:2x20x3x3:nChw16c/f32:2x7x3x3 axis=-3",
            "arrays=s8:3x7/s8:0x7/s16:2x7 out=f32:5x7:-1,8",
        ),
    ),
)
