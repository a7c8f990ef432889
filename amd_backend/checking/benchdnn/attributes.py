"""benchdnn's scales, zero points, post-ops and other attributes, as words of a problem's line."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from amd_backend.checking.benchdnn.tensors import (
    array,
    choice,
    dimensions,
    element,
    fields,
    skip,
    tensor,
)
from amd_backend.checking.dice import Shape
from amd_backend.core.post_ops import BINARY, ELTWISE

Options = Mapping[str, str]

ATTRIBUTES = (
    *("attr-scales", "attr-zero-points", "attr-post-ops"),
    *("attr-rounding-mode", "attr-dropout", "attr-precomputed-reductions"),
)
MIXED_GROUPS = "scales and zero points that do not all have the same groups"
_MASKS = {
    "common": 0,
    "host_scalar": 0,
    "per_dim_0": 1,
    "per_dim_1": 2,
    "per_oc": 2,
    "per_dim_01": 3,
    "per_ocic": 3,
    "per_dim_2": 4,
    "per_dim_3": 8,
    "per_tensor": -1,
    "mx": -1,
    "dynamic_fp": -1,
}
_COMPUTED_SCALES = ("mx", "dynamic_fp")
_ARGUMENT = re.compile(r"src[01]?|dst|wei|msrc[0-9]+|attr_post_op_dw_(dst|wei)")
_POST_OPS_WE_LACK = ("dw", "select", "mul_inplace")
_POST_OP_AFFIXES = re.compile(r"^(eltwise|binary)_|(_use_dst_for_bwd|_dst)$")


class Quantity(NamedTuple):
    """A scale or a zero point."""

    side: str
    kind: str
    policy: str
    value: float | None
    """If it is a number of the usual type, and not an array."""
    dtype: str
    group: Shape

    def array(self, shape: Shape, mask: int) -> str:
        groups = (-(-extent // size) for extent, size in zip(shape, self.sizes(shape), strict=True))
        return array(self.dtype, masked(mask, tuple(groups)))

    def sizes(self, shape: Shape) -> Shape:
        """Its group, along every axis."""
        return tuple(max(size, 1) for size in ((1,) * len(shape) + self.group)[-len(shape) :])

    def skips(self, sides: Sequence[str]) -> Iterator[str]:
        if self.side not in sides:
            what, known = self.kind.replace("_", " "), " or ".join(sides)
            yield skip(f"a {what} for an argument that is not {known}")
        if self.policy.lower() in _COMPUTED_SCALES:
            yield skip("scales that the primitive computes")


def attributes(options: Options, shape: Shape, result: str, channels: int = 1) -> list[str]:
    """For a primitive whose input and result have one shape."""
    words = []
    for each in quantities(options):
        value = each.array(shape, mask_of(each.policy)) if each.value is None else each.value
        words += [f"group={','.join(map(str, each.group))},"] if each.group else []
        words += [*each.skips(("src", "dst")), f"{each.side}_{each.kind}={value}"]
    groups = [text for text in words if text.startswith("group=")]
    arrays = [text for text in words if re.match(r"(src|dst)_\w+=\w+:", text)]
    if groups and (len(set(groups)) > 1 or len(groups) < len(arrays)):
        words.append(skip(MIXED_GROUPS))
    return list(dict.fromkeys([*words, *other_attributes(options, shape, result, channels)]))


def other_attributes(options: Options, shape: Shape, result: str, channels: int) -> list[str]:
    """`result` is the result's array, and `channels` the axis of a post-op's per_oc."""
    p, seed, _, offset, *_ = *fields(options["attr-dropout"].split(":"), 5), "", "", ""
    steps = [f"dropout({float(p)},{int(seed or 0)},{int(offset or 0)})"] if float(p or 0) else []
    steps += [
        _post_op(name, details, shape, result.partition(":")[0], channels)
        for name, *details in _items(options["attr-post-ops"])
    ]
    words = [f"post_ops={'/'.join(steps)}"] if steps else []
    for _, *details in _items(options["attr-rounding-mode"]):
        if (
            details
            and choice("the mode", details[0], ("environment", "stochastic")) == "stochastic"
        ):
            words.append(skip("stochastic rounding"))
    if options["attr-precomputed-reductions"]:
        words.append(skip("precomputed reductions"))
    return words


def mask_of(policy: str) -> int:
    return int(policy) if policy.isdecimal() else _MASKS[choice("a policy", policy, [*_MASKS])]


def masked(mask: int, shape: Shape) -> Shape:
    return tuple(extent if mask >> axis & 1 else 1 for axis, extent in enumerate(shape))


def _items(text: str) -> list[list[str]]:
    """Split at each plus sign that is not an exponent's."""
    return [item.split(":") for item in re.split(r"(?<![0-9.][eE])\+", text) if item]


def quantities(options: Options) -> Iterator[Quantity]:
    """From ARGUMENT:POLICY[:VALUE][:TYPE[:GROUPS]], joined by plus signs."""
    for option, kind, dtype in (("scales", "scale", "f32"), ("zero-points", "zero_point", "s32")):
        items = _items(options[f"attr-{option}"])
        for side, rest in {side.replace("src0", "src"): rest for side, *rest in items}.items():
            if not _ARGUMENT.fullmatch(side) or not rest:
                raise ValueError(
                    f"{':'.join([side, *rest])!r} must be like src:common:2 or dst:per_dim_1"
                )
            policy, *details = rest
            value = float(details.pop(0)) if mask_of(policy) == 0 and details else None
            stored, *grouping = fields(details, 2) or [dtype]
            group = dimensions(grouping[0]) if grouping else ()
            yield Quantity(side, kind, policy, value if stored == dtype else None, stored, group)


def _post_op(given: str, details: list[str], shape: Shape, result: str, channels: int) -> str:
    name = _POST_OP_AFFIXES.sub("", given.lower())
    name = "soft_relu" if name == "srelu" else name
    if name in _POST_OPS_WE_LACK:
        return skip(f"the {name} post-op")
    fields(details, {"prelu": 1}.get(name, 4 if name in BINARY else 3))
    if name == "sum":
        numbers = ",".join(str(float(number)) for number in details[:2])
        if details[2:] and details[2] != "undef" and element(details[2]) != result:
            return skip("a sum that reads the result as another type")
        return f"sum({numbers})"
    if name == "prelu":
        return f"prelu({array('f32', masked(mask_of(details[0]) if details else 0, shape))})"
    if name in BINARY:
        dtype, policy, tag, strides = (*details, *("f32", "common", "any", "")[len(details) :])
        operand = masked(1 << channels if policy.lower() == "per_oc" else mask_of(policy), shape)
        if tag == "any" and not strides:
            return f"{name}({array(dtype, operand)})"
        return f"{name}({tensor(dtype, operand, tag, strides)})"
    if name in ELTWISE:  # benchdnn's alpha and beta are 0 unless given
        *parameters, scale = *map(float, details), *(0.0, 0.0, 1.0)[len(details) :]
        step = f"{name}({','.join(map(str, parameters[: len(ELTWISE[name])]))})"
        return step if scale == 1 else f"{step}/linear({scale},0.0)"
    raise ValueError(f"{given!r} is no post-op")
