"""Each of benchdnn's drivers: its options, and a problem of its as one of our lines."""

import re
from collections.abc import Callable

from amd_backend.checking.benchdnn.attributes import ATTRIBUTES, Options, attributes
from amd_backend.checking.benchdnn.convolution import convolution
from amd_backend.checking.benchdnn.matmul import matmul
from amd_backend.checking.benchdnn.tensors import array, choice, dimensions, fields, skip, tensor
from amd_backend.checking.dice import Shape

_EPS = 1 / 16
_NAME = re.compile(r"_?n.*")
# A norm has no bias or weights, so FWD_B is FWD_D, and BWD_W and BWD_WB are BWD_DW.
_DIRECTIONS = ("FWD_D", "FWD_B", "FWD_I", "BWD_D", "BWD_DW", "BWD_W", "BWD_WB")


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

    flags = _flags(options, "GCHRA")
    x, y = _x_and_y(shape, [options["dt"]], [options["tag"]], options)
    words = [f"x={x}", f"eps={float(given.get('eps', _EPS))}"]
    words += _parameters(flags, array("f32", shape[1:2]), array("f32", shape[1:2]))
    words += [f"residual={x}"] if "A" in flags else []
    words += ["activation=relu"] if "A" in flags or "R" in flags else []
    return _norm("batch_norm", words, attributes(options, shape, y), x, y, options)


def _lnorm(descriptor: str, options: Options) -> str:
    shape, flags = dimensions(_NAME.sub("", descriptor)), _flags(options, "GCHM")
    types, tags = fields(options["dt"].split(":"), 2), fields(options["tag"].split(":"), 2)
    x, y = _x_and_y(shape, types, tags, options)
    words = [f"x={x}", f"eps={_EPS}"]
    words += _parameters(flags, array(options["ss_dt"], shape[-1:]), array("f32", shape[:-1]))
    more = attributes(options, shape, y, channels=len(shape) - 1)
    return _norm("rms_norm" if "M" in flags else "layer_norm", words, more, x, y, options)


def _reorder(descriptor: str, options: Options) -> str:
    shape = dimensions(_NAME.sub("", descriptor))
    types = fields(options["dt"].split(":"), 2) if options["dt"] else []
    if types and (options["sdt"], options["ddt"]) != ("f32", "f32"):
        raise ValueError("--dt cannot go with --sdt or --ddt")
    types, tags = types or [options["sdt"], options["ddt"]], [options["stag"], options["dtag"]]
    x, y = _x_and_y(shape, types, tags, options)
    words = [f"x={x}", f"out={y}", *attributes(options, shape, y)]
    if options["oflag"]:
        words.append(skip("int8 compensation (--oflag)"))
    if choice("--cross-engine", options["cross-engine"], ("none", "cpu2gpu", "gpu2cpu")) != "none":
        words.append(skip("a copy between devices (--cross-engine)"))
    return " ".join(["reorder", *words])


def _x_and_y(shape: Shape, types: list[str], tags: list[str], options: Options) -> tuple[str, str]:
    """Each list has the source's and then the destination's, or one for both."""
    strides = fields(options["strides"].split(":"), 2)
    y_tag = tags[0] if tags[-1] == "any" else tags[-1]
    return tensor(types[0], shape, tags[0], strides[0]), tensor(
        types[-1], shape, y_tag, strides[-1]
    )


def _norm(name: str, words: list[str], more: list[str], x: str, y: str, options: Options) -> str:
    """`more` has the attributes."""
    direction = choice("--dir", options["dir"], _DIRECTIONS)
    in_place = choice("--inplace", options["inplace"], ("true", "false", "1", "0")) in ("true", "1")
    if in_place and x != y:
        return skip("invalid in benchdnn: in place, with two types or layouts")
    if direction.startswith("FWD"):
        words = [*words, *more, f"out={'@x' if in_place else y}"]
        return " ".join([f"{name}_forward", *words, *["training=False"] * (direction == "FWD_I")])
    if {x.partition(":")[0], y.partition(":")[0]} & {"s8", "u8"}:
        return skip("invalid in benchdnn: a backward pass in an integer type")
    if more:
        return skip("invalid in benchdnn: attributes on a backward pass")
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


_COMMON = dict.fromkeys(("strides", *ATTRIBUTES), "")
_NORM = {"dir": "FWD_D", "dt": "f32", "tag": "abx", "flags": "", "inplace": "false", **_COMMON}
_CONV = {
    **dict.fromkeys(("stag", "wtag", "dtag"), "any"),
    **{"dir": "FWD_B", "dt": "f32", "bia-dt": "undef", "alg": "direct", "mb": "0"},
    **_COMMON,
}
DRIVERS: dict[str, tuple[Callable[[str, Options], str], Options]] = {
    "bnorm": (_bnorm, {**_NORM, "mb": "0"}),
    "conv": (lambda text, options: convolution(_NAME.sub("", text), options, False), _CONV),
    "deconv": (lambda text, options: convolution(_NAME.sub("", text), options, True), _CONV),
    "lnorm": (_lnorm, {**_NORM, "ss_dt": "f32", "stat_tag": "any"}),
    "matmul": (
        lambda descriptor, options: matmul(_NAME.sub("", descriptor), options),
        {
            **dict.fromkeys(("stag", "wtag", "dtag"), "any"),
            **dict.fromkeys(("encoding", "runtime_dims_masks"), ""),
            **_COMMON,
            **{"dt": "f32", "bia-dt": "undef", "bia_mask": "2"},
        },
    ),
    "reorder": (
        _reorder,
        {
            **dict.fromkeys(("sdt", "ddt"), "f32"),
            **dict.fromkeys(("stag", "dtag"), "abx"),
            **dict.fromkeys(("dt", "oflag"), ""),
            **_COMMON,
            "cross-engine": "none",
            "runtime-dim-mask": "0",
        },
    ),
}
