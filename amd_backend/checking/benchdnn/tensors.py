"""benchdnn's types, sizes and tags, as the arrays of a problem's line."""

import re
from collections.abc import Sequence

from amd_backend.checking.dice import Shape
from amd_backend.core.dtypes import as_dtype
from amd_backend.core.tags import Format, WrongRankError, parse_tag

_TYPES_WE_LACK = {"f4_e2m1": "fp4", "f4_e3m0": "fp4", "e8m0": "e8m0", "u2": "int2", "s2": "int2"}


def skip(reason: str) -> str:
    """Stands in a line for what we cannot do. The rest is still read, so mistakes still show."""
    return f"<{reason}>"


def reason_to_skip(line: str) -> str:
    found = re.search("<(.*?)>", line)
    return found[1] if found else ""


def fields(given: list[str], most: int) -> list[str]:
    if len(given) > most:
        raise ValueError(
            f"{':'.join(given)!r} has {len(given)} fields, where at most {most} can be"
        )
    return given


def choice(what: str, text: str, known: Sequence[str]) -> str:
    """In capitals or not, as benchdnn takes it."""
    for name in known:
        if name.lower() == text.lower():
            return name
    raise ValueError(f"{what} is {text!r}; it must be one of {', '.join(known)}")


def dimensions(text: str) -> Shape:
    if not re.fullmatch(r"[0-9]+(x[0-9]+)*", text):
        raise ValueError(f"{text!r} must be sizes such as 64x30x512")
    return tuple(map(int, text.split("x")))


def element(dtype: str) -> str:
    if dtype in _TYPES_WE_LACK:
        return skip(_TYPES_WE_LACK[dtype])
    as_dtype(_word(dtype))
    return dtype


def types_and_strides(dt: str, strides: str) -> tuple[list[str], list[str]]:
    """Of src, wei and dst, from the options of those names."""
    types, steps = dt.split(":"), fields(strides.split(":"), 3)
    if len(types) not in (1, 3):
        raise ValueError(f"--dt is {dt!r}; it must be one type or three")
    return (types * 3)[:3], [*steps, "", ""][:3]


def array(dtype: str, shape: Shape, memory: str = "") -> str:
    return f"{element(dtype)}:{'x'.join(map(str, shape))}{':' if memory else ''}{memory}"


def tensor(dtype: str, shape: Shape, tag: str, strides: str = "") -> str:
    if strides:
        if len(steps := dimensions(strides)) != len(shape):
            raise ValueError(f"{strides!r} must be {len(shape)} strides")
        return array(dtype, shape, ",".join(map(str, steps)))
    try:
        memory = str(format_of("x" if tag in ("any", "undef") else _word(tag), len(shape)))
    except WrongRankError:
        memory = skip("invalid in benchdnn: a tag for another number of axes")
    return array(dtype, shape, memory)


def format_of(tag: str, rank: int) -> Format:
    """A tag with x or y suits any rank: it loses the axes that the problem does not have."""
    if tag.endswith("y"):  # as x, but with the last two axes swapped
        order, blocks = format_of(f"{tag[:-1]}x", rank)
        return Format((*order[:-2], *reversed(order[-2:])), blocks)
    if "x" not in tag:
        return parse_tag(tag, rank)
    named = len(re.split("[0-9]", tag)[0]) - 1
    order, blocks = parse_tag(tag, max(rank, named))
    return Format(tuple(a for a in order if a < rank), tuple(b for b in blocks if b.axis < rank))


def _word(text: str) -> str:
    """A type or a tag, which must not be able to add to the line that it goes into."""
    if not re.fullmatch(r"\w+", text):
        raise ValueError(f"{text!r} is no type or tag")
    return text
