"""A problem of benchdnn's matmul driver, as one of our lines."""

from collections.abc import Iterator, Mapping

from amd_backend.checking.benchdnn.attributes import (
    MIXED_GROUPS,
    Options,
    mask_of,
    masked,
    other_attributes,
    quantities,
)
from amd_backend.checking.benchdnn.tensors import (
    array,
    dimensions,
    fields,
    skip,
    tensor,
    types_and_strides,
)
from amd_backend.checking.dice import Shape

_SIDES = ("src", "wei", "dst")
_LAST_AXES = {"per_oc": 1, "per_ocic": 2}


def matmul(descriptor: str, options: Options) -> str:
    given = [dimensions(part) for part in fields(descriptor.split(":"), 3)]
    if len(given) < 2 or len({*map(len, given)}) > 1 or len(given[0]) < 2:
        raise ValueError(f"{descriptor!r} must be a problem such as 8x64x32:8x32x16")
    x, weights = given[:2]
    batches = (b if a == 1 else a for a, b in zip(x[:-2], weights[:-2], strict=True))
    shapes = dict(zip(_SIDES, (x, weights, (*batches, x[-2], weights[-1])), strict=True))
    types, strides = types_and_strides(options["dt"], options["strides"])
    arrays = [
        tensor(types[n], shapes[side], options[f"{side[0]}tag"], strides[n])
        for n, side in enumerate(_SIDES)
    ]
    words = [skip("sparse operands")] if options["encoding"].strip(":") else []
    words += [f"{name}={text}" for name, text in zip(("x", "weights", "out"), arrays, strict=True)]
    if options["bia-dt"] != "undef":
        bias = masked(mask_of(options["bia_mask"]), shapes["dst"])
        words.append(f"bias={array(options['bia-dt'], bias)}")
    words += _quantities(options, shapes)
    return " ".join(
        ["matmul", *words, *other_attributes(options, shapes["dst"], arrays[2], len(x) - 1)]
    )


def _quantities(options: Options, shapes: Mapping[str, Shape]) -> Iterator[str]:
    """Only the weights' have groups, which they share along each axis on which they vary."""
    rank = len(shapes["dst"])
    groups: list[set[int]] = [set() for _ in range(rank)]
    for each in quantities(options):
        yield from each.skips(_SIDES)
        shape, last = shapes.get(each.side, shapes["dst"]), _LAST_AXES.get(each.policy.lower())
        mask = 2**rank - 2 ** (rank - last) if last else mask_of(each.policy)
        varying = zip(masked(mask, shape), each.sizes(shape), strict=True)
        for axis, (extent, size) in enumerate(varying):
            if each.side == "wei" and size < extent:
                groups[axis].add(size)
            elif 1 < size < extent:
                yield skip(f"groups in the scales or zero points of {each.side}")
        value = each.array(shape, mask) if each.value is None else each.value
        yield f"{each.side.replace('wei', 'weights')}_{each.kind}={value}"
    if any(len(sizes) > 1 for sizes in groups):
        yield skip(MIXED_GROUPS)
    if any(sizes - {1} for sizes in groups):
        yield f"group={','.join(str(max(sizes, default=1)) for sizes in groups)},"
