"""benchdnn's scales, zero points, post-ops and other attributes, as words of a problem's line."""

import re
from collections.abc import Iterator, Mapping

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


def attributes(options: Options, shape: Shape, result: str, channels: int = 1) -> list[str]:
    """`result` is the result's array, and `channels` the axis of a binary post-op's per_oc."""
    words = [
        *_quantities(options["attr-scales"], "scale", "f32", shape),
        *_quantities(options["attr-zero-points"], "zero_point", "s32", shape),
    ]
    groups = [text for text in words if text.startswith("group=")]
    arrays = [text for text in words if re.match(r"(src|dst)_\w+=\w+:", text)]
    if groups and (len(set(groups)) > 1 or len(groups) < len(arrays)):
        words.append(skip("scales and zero points that do not all have the same groups"))
    steps = [
        _post_op(name, details, shape, result.partition(":")[0], channels)
        for name, *details in _items(options["attr-post-ops"])
    ]
    words += [f"post_ops={'/'.join(steps)}"] if steps else []
    for _, *details in _items(options["attr-rounding-mode"]):
        if (
            details
            and choice("the mode", details[0], ("environment", "stochastic")) == "stochastic"
        ):
            words.append(skip("stochastic rounding"))
    if float(options["attr-dropout"].partition(":")[0] or 0):
        words.append(skip("dropout"))
    if options["attr-precomputed-reductions"]:
        words.append(skip("precomputed reductions"))
    return list(dict.fromkeys(words))


def _mask(policy: str) -> int:
    return int(policy) if policy.isdecimal() else _MASKS[choice("a policy", policy, [*_MASKS])]


def _masked(mask: int, shape: Shape) -> Shape:
    return tuple(extent if mask >> axis & 1 else 1 for axis, extent in enumerate(shape))


def _items(text: str) -> list[list[str]]:
    """Split at each plus sign that is not an exponent's."""
    return [item.split(":") for item in re.split(r"(?<![0-9.][eE])\+", text) if item]


def _quantities(text: str, kind: str, dtype: str, shape: Shape) -> Iterator[str]:
    """From ARGUMENT:POLICY[:VALUE][:TYPE[:GROUPS]], joined by plus signs."""
    sides = {side.replace("src0", "src"): rest for side, *rest in _items(text)}
    for side, rest in sides.items():
        if not _ARGUMENT.fullmatch(side) or not rest:
            raise ValueError(
                f"{':'.join([side, *rest])!r} must be like src:common:2 or dst:per_dim_1"
            )
        policy, *details = rest
        mask = _mask(policy)
        value = float(details.pop(0)) if mask == 0 and details else None
        stored, *grouping = fields(details, 2) or [dtype]
        if side not in ("src", "dst"):
            yield skip(f"a {kind.replace('_', ' ')} for an argument that is not src or dst")
        if policy.lower() in _COMPUTED_SCALES:
            yield skip("scales that the primitive computes")
        if value is not None and stored == dtype:
            yield f"{side}_{kind}={value}"
            continue
        group = dimensions(grouping[0]) if grouping else ()
        if group:
            yield f"group={','.join(map(str, group))},"
        sizes = zip(shape, ((1,) * len(shape) + group)[-len(shape) :], strict=True)
        groups = tuple(-(-extent // max(size, 1)) for extent, size in sizes)
        yield f"{side}_{kind}={array(stored, _masked(mask, groups))}"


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
        return f"prelu({array('f32', _masked(_mask(details[0]) if details else 0, shape))})"
    if name in BINARY:
        dtype, policy, tag, strides = (*details, *("f32", "common", "any", "")[len(details) :])
        operand = _masked(1 << channels if policy.lower() == "per_oc" else _mask(policy), shape)
        if tag == "any" and not strides:
            return f"{name}({array(dtype, operand)})"
        return f"{name}({tensor(dtype, operand, tag, strides)})"
    if name in ELTWISE:  # benchdnn's alpha and beta are 0 unless given
        *parameters, scale = *map(float, details), *(0.0, 0.0, 1.0)[len(details) :]
        step = f"{name}({','.join(map(str, parameters[: len(ELTWISE[name])]))})"
        return step if scale == 1 else f"{step}/linear({scale},0.0)"
    raise ValueError(f"{given!r} is no post-op")
