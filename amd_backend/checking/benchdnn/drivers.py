"""Each of benchdnn's drivers: its options, and a problem of its as one of our lines."""

import re
from collections.abc import Callable, Mapping

from amd_backend.checking.benchdnn.attributes import (
    array,
    dimensions,
    fields,
    post_ops,
    quantities,
    word,
)
from amd_backend.checking.dice import Shape
from amd_backend.core.tags import WrongRankError, parse_tag

Options = Mapping[str, str]

_EPS = 1 / 16
_NAME = re.compile(r'_?n(".*"|[^0-9].*)$')
_DIRECTIONS = ("FWD_D", "FWD_I", "BWD_D", "BWD_DW")


class SkippedError(Exception):
    """A problem that is not to be run, and why."""


def _bnorm(descriptor: str, options: Options) -> str:
    text, item = (
        _NAME.sub("", descriptor),
        r"(mb|ic|id|ih|iw)([0-9]+)_?|(eps)([-+.0-9e]+?)(?=[_im]|$)_?",
    )
    if not re.fullmatch(f"(?:{item})+", text) or "ic" not in text:
        raise ValueError(f"{descriptor!r} must be a problem such as mb50ic64ih112iw112")
    given = {size or eps: extent or number for size, extent, eps, number in re.findall(item, text)}
    space: list[int] = []
    for name in ("id", "ih", "iw"):  # a size that is left out is the same as the one before it
        if name in given or space:
            space.append(int(given[name]) if name in given else space[-1])
    shape = (int(options["mb"]) or int(given.get("mb", 2)), int(given["ic"]), *space)

    flags, x = _flags(options, "GCHRA"), _tensor(options["dt"], shape, options["tag"])
    words = [f"x={x}", f"eps={float(given.get('eps', _EPS))}"]
    words += _parameters(flags, array("f32", shape[1:2]), array("f32", shape[1:2]))
    words += [f"residual={x}"] if "A" in flags else []
    words += ["activation=relu"] if "A" in flags or "R" in flags else []
    return _norm(
        "batch_norm", words, post_ops(options["attr-post-ops"], shape, options["dt"]), x, x, options
    )


def _lnorm(descriptor: str, options: Options) -> str:
    shape, flags = dimensions(_NAME.sub("", descriptor)), _flags(options, "GCHM")
    types, tags = fields(options["dt"].split(":"), 2), fields(options["tag"].split(":"), 2)
    x = _tensor(types[0], shape, tags[0])
    y = _tensor(types[-1], shape, tags[0] if tags[-1] == "any" else tags[-1])
    words = [f"x={x}", f"eps={_EPS}"]
    words += _parameters(flags, array(options["ss_dt"], shape[-1:]), array("f32", shape[:-1]))
    scales = quantities(options["attr-scales"], "scale", "f32", shape)
    attributes = [*scales, *post_ops(options["attr-post-ops"], shape, types[-1])]
    return _norm("rms_norm" if "M" in flags else "layer_norm", words, attributes, x, y, options)


def _reorder(descriptor: str, options: Options) -> str:
    shape, strides = dimensions(_NAME.sub("", descriptor)), fields(options["strides"].split(":"), 2)
    if options["oflag"]:
        raise SkippedError("int8 compensation (--oflag)")
    words = [
        f"x={_tensor(options['sdt'], shape, options['stag'], strides[0])}",
        f"out={_tensor(options['ddt'], shape, options['dtag'], strides[-1])}",
        *quantities(options["attr-scales"], "scale", "f32", shape),
        *quantities(options["attr-zero-points"], "zero_point", "s32", shape),
        *post_ops(options["attr-post-ops"], shape, options["ddt"]),
    ]
    groups = [text for text in words if text.startswith("group=")]
    arrays = [text for text in words if re.match(r"(src|dst)_\w+=\w+:", text)]
    if groups and (len(set(groups)) > 1 or len(groups) < len(arrays)):
        raise ValueError("all the scales and zero points that vary must have the same groups")
    return " ".join(["reorder", *dict.fromkeys(words)])


def _norm(
    name: str, words: list[str], attributes: list[str], x: str, y: str, options: Options
) -> str:
    direction = options["dir"]
    if direction not in _DIRECTIONS:
        raise ValueError(f"--dir is {direction!r}; it must be one of {', '.join(_DIRECTIONS)}")
    if options["inplace"].lower() not in ("true", "false"):
        raise ValueError(f"--inplace is {options['inplace']!r}; it must be true or false")
    in_place = options["inplace"].lower() == "true"
    if in_place and x != y:
        raise SkippedError("invalid in benchdnn: in place, with two types or layouts")
    if direction.startswith("FWD"):
        words = [*words, *attributes, f"out={'@x' if in_place else y}"]
        return " ".join([f"{name}_forward", *words, *["training=False"] * (direction == "FWD_I")])
    if {x.partition(":")[0], y.partition(":")[0]} & {"s8", "u8"}:
        raise SkippedError("invalid in benchdnn: a backward pass in an integer type")
    if attributes:
        raise SkippedError("invalid in benchdnn: attributes on a backward pass")
    words = [*words, f"dy={y}", *["out=@dy"] * in_place, *["params=False"] * (direction == "BWD_D")]
    return " ".join([f"{name}_backward", *words])


def _flags(options: Options, known: str) -> str:
    if not set(options["flags"]) <= set(known):
        raise ValueError(f"--flags is {options['flags']!r}; it must be letters from {known}")
    return options["flags"]


def _parameters(flags: str, parameter: str, statistic: str) -> list[str]:
    wanted = {
        f"scale={parameter}": "C" in flags,
        f"shift={parameter}": "H" in flags,
        f"mean={statistic}": "G" in flags and "M" not in flags,
        f"variance={statistic}": "G" in flags,
    }
    return [text for text, given in wanted.items() if given]


def _tensor(dtype: str, shape: Shape, tag: str, strides: str = "") -> str:
    if dtype.startswith("f4_"):
        raise SkippedError("fp4")
    if strides:
        return array(dtype, shape, ",".join(map(str, dimensions(strides))))
    try:
        memory = parse_tag("x" if tag in ("any", "undef") else word(tag), len(shape))
    except WrongRankError:
        raise SkippedError("invalid in benchdnn: a tag for another number of axes") from None
    return array(dtype, shape, str(memory))


_NORM = {
    "dir": "FWD_D",
    "dt": "f32",
    "tag": "abx",
    "flags": "",
    "inplace": "false",
    "attr-post-ops": "",
}
DRIVERS: dict[str, tuple[Callable[[str, Options], str], Options]] = {
    "bnorm": (_bnorm, {**_NORM, "mb": "0"}),
    "lnorm": (_lnorm, {**_NORM, "ss_dt": "f32", "stat_tag": "any", "attr-scales": ""}),
    "reorder": (
        _reorder,
        {
            **dict.fromkeys(("sdt", "ddt"), "f32"),
            **dict.fromkeys(("stag", "dtag"), "abx"),
            **dict.fromkeys(
                ("strides", "oflag", "attr-scales", "attr-zero-points", "attr-post-ops"), ""
            ),
            "runtime-dim-mask": "0",
        },
    ),
}
