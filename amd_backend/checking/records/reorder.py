"""The record of reorder."""

from typing import Any

from amd_backend import reference
from amd_backend.checking.dice import FLOAT_NAMES, Dice, Shape
from amd_backend.checking.record import Primitive
from amd_backend.checking.tolerance import Expected
from amd_backend.core.dtypes import DType
from amd_backend.primitives.reorder import functions, variants
from amd_backend.primitives.reorder.executors import Reorder


def _expect(arguments: dict[str, Any], real: DType) -> dict[str, Expected]:
    return {"y": Expected(reference.reorder(arguments["x"])["y"])}


def _draw(dice: Dice, shape: Shape) -> list[str]:
    source, result = dice.pick(FLOAT_NAMES), dice.pick(FLOAT_NAMES)
    if dice.chance(0.4):
        source = result = dice.pick((source, "u8", "s32"))
    return [f"x={dice.array(shape, source)}", f"out={dice.array(shape, result, written=True)}"]


RECORDS = (
    Primitive(
        function=functions.reorder,
        executor=Reorder,
        variants=variants.VARIANTS,
        expect=_expect,
        traffic=("x", "y"),
        draw_arguments=_draw,
        sample_arguments=(
            "x=f32:33x257 dtype=bf16",
            "x=f16:9000+1 dtype=f64",
            "x=f16:40x50 out=@x dtype=f16",
            "x=bf16:3x20x5x64 layout=acbd",
            "x=f64:7x30:40,1 dtype=f16",
            "x=f32:2x72x12x12 layout=nhwc",
            "x=f16:3x128x7x7 layout=nhwc",
            "x=bf16:3x136x7x7:nhwc dtype=f32",
            "x=s8:144x272:ba",
            "x=f64:67x131:ba dtype=f32",
            "x=f32:6x4x5x3x4x12 layout=fbdcea",
            "x=f32:2x3x20x20 layout=nhwc dtype=f16",
            "x=u8:5x6x7:-84,0,2 out=u8:5x6x7:1,-40,5",
        ),
    ),
)
