"""Problem: one call, described in one line.

    batch_norm_backward x=f16:32x64x56x56:nhwc scale=f32:64 activation=relu dy=f16:32x64x56x56

docs/checking.md has the syntax.
"""

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from amd_backend.checking.values import HOSTILE
from amd_backend.core import post_ops
from amd_backend.core.layout import Layout
from amd_backend.core.options import as_choice
from amd_backend.core.post_ops import PostOp

_ARRAY = re.compile(r"(\w+):([0-9x]*)(?::(?:([-0-9,]+)|(\w+)))?(?:\+([0-9]+))?")
_DATA = "kind of data"


class ArraySpec(NamedTuple):
    layout: Layout
    offset: int = 0


class Alias(NamedTuple):
    """The very array that another argument is."""

    argument: str


@dataclass(frozen=True)
class Problem:
    line: str
    primitive: str
    arguments: Mapping[str, Any]
    seed: int = 0
    data: str | None = None

    def __str__(self) -> str:
        return self.line

    @staticmethod
    def parse(line: str) -> "Problem":
        primitive, *words = line.split() or [""]
        arguments: dict[str, Any] = {}
        for word in words:
            name, equals, text = word.partition("=")
            # A convolution's backward function has a flag of this name.
            name = _DATA if name == "data" and text not in ("True", "False") else name
            if not equals or name in arguments:
                raise ValueError(f"{word!r} in {line!r} must be name=value, with each name once")
            item = {"post_ops": _post_op, "arrays": _value}.get(name)
            arguments[name] = tuple(map(item, text.split("/"))) if item else _value(text)
        seed, data = arguments.pop("seed", 0), arguments.pop(_DATA, None)
        if not isinstance(seed, int) or seed < 0:
            raise ValueError(f"seed is {seed!r}; it must be a whole number")
        data = None if data is None else as_choice("data", data, HOSTILE)
        return Problem(" ".join(line.split()), primitive, arguments, seed, data)


def _value(text: str) -> Any:
    if text.startswith("@"):
        return Alias(text[1:])
    if array := _ARRAY.fullmatch(text):
        dtype, shape, strides, tag, offset = array.groups()
        extents = [int(n) for n in shape.split("x")] if shape else []
        steps = [int(n) for n in strides.split(",")] if strides else None
        return ArraySpec(Layout(extents, dtype, tag, strides=steps), int(offset or 0))
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def _post_op(text: str) -> PostOp:
    step = re.fullmatch(r"(\w+)(?:\((.*)\))?", text)
    if step is None:
        raise ValueError(f"{text!r} must be a post-op, such as relu(0.1) or add(f32:64)")
    name, inside = step[1], step[2] or ""
    if name == "prelu" or name in post_ops.BINARY:
        operand = _value(inside)
        if isinstance(operand, ArraySpec):
            return PostOp("binary", name, (), operand)
        return post_ops.prelu(operand) if name == "prelu" else post_ops.binary(name, operand)
    if name == "dropout":
        return _dropout(text, *map(_value, inside.split(",")))
    numbers = [float(number) for number in inside.split(",") if number]
    if len(numbers) > 2:
        raise ValueError(f"{text!r} has {len(numbers)} numbers; a post-op takes at most 2")
    if name == "sum":
        return post_ops.sum(*numbers)
    return post_ops.eltwise(name, **dict(zip(("alpha", "beta"), numbers, strict=False)))


def _dropout(text: str, *values: Any) -> PostOp:
    if len(values) not in (2, 3):
        raise ValueError(f"{text!r} must be dropout(p,seed) or dropout(p,seed,offset)")
    p, seed, *offset = values
    if isinstance(seed, ArraySpec):
        return replace(post_ops.dropout(p, seed.layout, *offset), operand=seed)
    return post_ops.dropout(p, seed, *offset)


def parse_problems(text: str) -> list[Problem]:
    """One to a line. `#` starts a comment."""
    lines = (line.partition("#")[0] for line in text.splitlines())
    return [Problem.parse(line) for line in lines if line.strip()]


def read_problems(path: Path) -> list[Problem]:
    try:
        problems = parse_problems(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ValueError(f"cannot read problems from {path}: save it as UTF-8") from error
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot read problems from {path}: {error}") from error
    if not problems:
        raise ValueError(f"{path} has no problems")
    return problems


def brief(problem: Problem | str) -> str:
    """A case's line without its parameters, which follow from x."""
    return re.sub(
        r" (scale|shift|mean|variance|running_\w+|weights_\w+|weights\[\S+\])=\S+", "", str(problem)
    )
