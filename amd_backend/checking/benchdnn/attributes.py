"""benchdnn's scales, zero points and post-ops, as the words of a problem's line."""

import re
from collections.abc import Iterator

from amd_backend.checking.dice import Shape
from amd_backend.core.post_ops import BINARY, ELTWISE

_MASKS = {
    "common": 0,
    "per_dim_0": 1,
    "per_dim_1": 2,
    "per_oc": 2,
    "per_dim_01": 3,
    "per_ocic": 3,
    "per_dim_2": 4,
    "per_dim_3": 8,
    "per_tensor": -1,
}


def word(text: str) -> str:
    """A type or a tag, which must not be able to add to the line that it goes into."""
    if not re.fullmatch(r"\w+", text):
        raise ValueError(f"{text!r} is no type or tag")
    return text


def dimensions(text: str) -> Shape:
    if not re.fullmatch(r"[0-9]+(x[0-9]+)*", text):
        raise ValueError(f"{text!r} must be sizes such as 64x30x512")
    return tuple(map(int, text.split("x")))


def array(dtype: str, shape: Shape, memory: str = "") -> str:
    return f"{word(dtype)}:{'x'.join(map(str, shape))}{':' if memory else ''}{memory}"


def _masked(policy: str, shape: Shape) -> Shape:
    if policy not in _MASKS and not policy.isdecimal():
        raise ValueError(f"{policy!r} must be a mask, or one of {', '.join(_MASKS)}")
    mask = _MASKS[policy] if policy in _MASKS else int(policy)
    return tuple(extent if mask >> axis & 1 else 1 for axis, extent in enumerate(shape))


def _items(text: str) -> list[list[str]]:
    """Split at each plus sign that is not an exponent's."""
    return [item.split(":") for item in re.split(r"(?<![0-9]e)\+", text) if item]


def quantities(text: str, kind: str, dtype: str, shape: Shape) -> Iterator[str]:
    """From ARGUMENT:POLICY[:VALUE] or ARGUMENT:POLICY[:TYPE[:GROUPS]], joined by plus signs."""
    for side, *rest in _items(text):
        if side not in ("src", "dst") or not 1 <= len(rest) <= 3:
            raise ValueError(
                f"{':'.join([side, *rest])!r} must be like src:common:2 or dst:per_dim_1"
            )
        policy, *details = rest
        if policy == "common" and details:
            fields(details, 1)
            yield f"{side}_{kind}={float(details[0])}"
            continue
        group = dimensions(details[1]) if len(details) > 1 else ()
        if group:
            yield f"group={','.join(map(str, group))},"
        sizes = zip(shape, ((1,) * len(shape) + group)[-len(shape) :], strict=True)
        groups = tuple(-(-extent // max(size, 1)) for extent, size in sizes)
        yield f"{side}_{kind}={array(details[0] if details else dtype, _masked(policy, groups))}"


def fields(given: list[str], most: int) -> list[str]:
    if len(given) > most:
        raise ValueError(
            f"{':'.join(given)!r} has {len(given)} fields, where at most {most} can be"
        )
    return given


def post_ops(text: str, shape: Shape, result: str) -> list[str]:
    steps = [
        _post_op(name.removesuffix("_dst"), details, shape, result)
        for name, *details in _items(text)
    ]
    return [f"post_ops={'/'.join(steps)}"] if steps else []


def _post_op(name: str, details: list[str], shape: Shape, result: str) -> str:
    fields(details, {"sum": 3, "prelu": 1}.get(name, 3 if name in BINARY else 2))
    if name == "sum":
        if details[2:] not in ([], [result], ["undef"]):
            raise ValueError(f"a sum reads the result as {result}, and cannot as {details[2]}")
        return f"sum({','.join(str(float(number)) for number in details[:2])})"
    if name == "prelu":
        return f"prelu({array('f32', _masked(details[0] if details else 'common', shape))})"
    if name in BINARY:
        dtype, policy, tag = (*details, *("f32", "common", "any")[len(details) :])[:3]
        return f"{name}({array(dtype, _masked(policy, shape), '' if tag == 'any' else word(tag))})"
    if name in ELTWISE:  # benchdnn's alpha and beta are 0 unless given
        numbers = [*map(float, details), 0.0, 0.0][: len(ELTWISE[name])]
        return f"{name}({','.join(map(str, numbers))})"
    raise ValueError(f"{name!r} is no post-op")
