"""The record of matmul."""

import math
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from amd_backend import reference
from amd_backend.checking.dice import FLOAT_NAMES, Dice, Shape
from amd_backend.checking.outcome import Expectations, Outcome, finite
from amd_backend.checking.record import Record
from amd_backend.checking.tolerance import Expected
from amd_backend.core.dtypes import S64
from amd_backend.loops.tiles.op import OPERAND_TYPES
from amd_backend.primitives.matmul import matmul
from amd_backend.reference.norm import Values

_SCALES, _ZERO_POINTS = ("src_scale", "weights_scale"), ("src_zero_point", "weights_zero_point")
# Sums run one after another, and some matrix cores truncate each. The classical bound is 2 terms.
_TERMS_FOR_A_ROUNDING = 16
_OPERAND_NAMES = tuple(element.name for element in OPERAND_TYPES)
BYTES, _NIBBLES = ("s8", "u8"), ("s4", "u4")
_MOST_COLUMNS = 300
_SLAB, _MOST_SLABS = 128, 99


def expect_product(
    call: Outcome, formula: Callable[..., dict[str, Values]], terms: int
) -> Expectations:
    """For a formula of quantized operands and a bias, whose sums have up to so many terms."""
    given = call.pick("x", "weights", "bias", *_SCALES, *_ZERO_POINTS)
    given = {name: value for name, value in given.items() if value is not None}
    y = Expected(value := formula(**given)["y"])
    if call.compute_type != S64:
        sizes = {name: -abs(v) if name in _ZERO_POINTS else abs(v) for name, v in given.items()}
        y = summed_products(call, value, formula(**sizes)["y"], terms, given)
    call["src_scale"] = None  # it is not the epilogue's
    y = call.stored(y)["y"]
    shift = call.get("dst_zero_point")
    return {"y": y if shift is None else call.binary("add", y, shift)}


def summed_products(
    call: Outcome, value: Values, size: Values, terms: int, given: Mapping[str, Values]
) -> Expected:
    """Each term may also lose a denormal, times the largest of what was `given`."""
    error = call.roundings(terms) + call.eps * terms / _TERMS_FOR_A_ROUNDING
    largest = (float(np.max(abs(finite(array)))) for array in given.values() if np.size(array))
    flushed = math.prod((max(each, 1.0) for each in largest), start=terms)
    return Expected(value, finite(size) * error + call.tiny * flushed)


def operand_types(dice: Dice) -> tuple[str, ...]:
    """Of x and the weights."""
    return dice.pick(
        (
            *[(dice.pick(FLOAT_NAMES),) * 2] * 3,
            (dice.pick(BYTES), dice.pick(BYTES + _NIBBLES)),
            (dice.pick(("bf16", "f16")), dice.pick(BYTES + _NIBBLES)),
            (dice.pick(_OPERAND_NAMES), dice.pick(_OPERAND_NAMES)),
        )
    )


def _expect(call: Outcome) -> Expectations:
    formula = partial(reference.matmul, group=call.get("group"))
    return expect_product(call, formula, call["x"].shape[-1])


def _in_slabs(dice: Dice, shape: Shape) -> Shape:
    """A shape of about this size whose k is whole slabs, as `few_rows` needs."""
    slabs = max(math.prod(shape[1:]) // _SLAB, 1)
    rows = min(dice.pick((1, 5, 16, slabs)), slabs)
    return (*shape[: dice.pick((0, 1))], rows, _SLAB * min(slabs // rows, _MOST_SLABS))


def _draw(dice: Dice, shape: Shape) -> list[str]:
    if dice.chance(0.5) and all(shape):
        shape = _in_slabs(dice, shape)
    depth, batches = shape[-1], shape[:-2]
    columns = dice.pick((1, 3, 16, 40, 72, 128, 136, _MOST_COLUMNS))
    batch = tuple(n if dice.chance(0.6) else 1 for n in batches) if dice.chance(0.5) else ()
    weights = (depth,) if dice.chance(0.05) else (*batch, depth, columns)
    result = shape[:-1] if len(weights) == 1 else (*shape[:-1], columns)
    types = operand_types(dice)
    transposed = "abcde"[: len(weights) - 2] + "abcde"[len(weights) - 2 : len(weights)][::-1]
    linear = f"{types[1]}:{'x'.join(map(str, weights))}:{transposed}"
    words = [f"x={dice.array(shape, types[0])}"]
    is_linear = len(weights) > 1 and dice.chance(0.5)
    words.append(f"weights={linear if is_linear else dice.array(weights, types[1])}")
    if dice.chance(0.4):
        words.append(f"bias={dice.array(result[-1:], dice.pick(('f32', 'bf16', 's32')))}")
    chance = 0.1 if types[1] in FLOAT_NAMES else 0.5
    rows = (*shape[:-1], 1) if dice.chance(0.8) else shape
    words += [f"src_scale={dice.operand(rows)}"] * dice.chance(chance / 2)
    words += [f"src_zero_point={dice.operand(rows, 's8')}"] * dice.chance(chance / 2)
    if names := [name for name in ("weights_scale", "weights_zero_point") if dice.chance(chance)]:
        group = (dice.pick((1, 24, 32, 64, 128, 2**20)), dice.pick((1, 1, 1, 32)))[: len(weights)]
        groups = tuple(-(-n // size) for n, size in zip(weights[-2:], group, strict=True))
        words.append(f"group={','.join(map(str, group))},")
        types_of = {"weights_zero_point": dice.pick(("u4", "s8", "f16"))}
        words += [f"{name}={dice.operand(groups, types_of.get(name))}" for name in names]
    words += dice.operands(result, 0.1, "dst_scale", "dst_zero_point")
    return words + dice.result(result)


RECORDS = (
    Record(
        function=matmul,
        expect=_expect,
        draw_arguments=_draw,
        plain_call=lambda x: matmul(x, x[:1].swapaxes(1, 2)),
        tall_arguments=("x=f16:{n}x72 weights=f16:72x72:ba bias=f16:72",),
        sample_arguments=(
            "x=bf16:3x1024 weights=bf16:1024x40:ba bias=bf16:40",
            "x=f16:16x8448 weights=u4:8448x33:ba group=128,1 weights_scale=f16:66x33 "
            "weights_zero_point=u4:66x33",
            "x=bf16:256 weights=s4:256x48:ba group=32,1 weights_scale=f32:8x48 post_ops=gelu_tanh",
            "x=u8:2x5x256 weights=s8:2x256x20:acb src_zero_point=3 weights_zero_point=s8:20",
            "x=f16:100x256 weights=f16:256x8",
            "x=bf16:3x128:131,1 weights=s4:128x24:ba",
            "x=bf16:5x1100 weights=bf16:1100x136",
            "x=f32:150x70 weights=f32:70",
            "x=bf16:70x200 weights=bf16:200x72:ba bias=f32:72 post_ops=relu/add(bf16:70x72)",
            "x=f16:2x1x67x45+1 weights=f16:3x45x35 dtype=f32",
            "x=f64:72x40:ba weights=f64:40x24 out=f64:72x24:ba post_ops=sum(2)",
            "x=s8:48x1280:ba weights=u8:1280x32 src_scale=f32:48x1 weights_scale=0.01 "
            "dtype=s8 dst_scale=500 dst_zero_point=3",
            "x=f8_e4m3:40x96 weights=f8_e4m3:96x40:ba",
            "x=f8_e4m3fnuz:40x96 weights=f8_e4m3fnuz:96x40:ba dtype=bf16",
            "x=bf16:40x100 weights=s8:100x24:BA8a4b src_scale=f32:100 "
            "group=24,1 weights_scale=bf16:5x24",
            "x=bf16:40x130x72 weights=bf16:40x72x136:acb out=bf16:40x130x136:aBc16b",
            "x=bf16:40x130x192 weights=u8:40x192x136:acb group=64,1 "
            "weights_scale=bf16:3x136 weights_zero_point=100",
            "x=f16:520x512 weights=f16:512x512:ba",
            "x=f32:2x256x1024:acb weights=f32:2x1024x256 bias=f32:256 dtype=bf16",
        ),
    ),
)
