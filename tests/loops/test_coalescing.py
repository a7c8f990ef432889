"""For each family of layouts, a block of the reorder's plan uses the memory that it touches."""

import numpy as np
import pytest

from amd_backend.loops.maps import variants
from tests.support import plan

LINE_BYTES = 64
FAMILIES = {
    "dense": "x=f32:4096x4096 dtype=bf16",
    "square transpose": "x=f32:1024x1024 layout=ba",
    "odd transpose": "x=f16:1023x517 layout=ba",
    "16 by 16 transposes": "x=f32:512x16x16 layout=acb",
    "to 3 channels": "x=f32:8x3x224x224 layout=nhwc",
    "from 3 channels": "x=u8:8x3x224x224:nhwc dtype=f32",
    "from 7 by 7 pixels": "x=f16:8x512x7x7 layout=nhwc",
    "shared inner axis": "x=bf16:16x512x32x64 layout=acbd",
    "short shared inner axis": "x=f16:512x512x4 layout=bac",
    "to 16b": "x=f16:8x256x28x28 layout=aBcd16b",
    "to 16b with padding": "x=f32:8x250x28x28 layout=aBcd16b",
    "from 16b": "x=f32:8x256x28x28:aBcd16b",
    "from 16b with padding": "x=f16:8x250x28x28:aBcd16b",
    "16b to channels-last": "x=s8:8x256x28x28:aBcd16b layout=acdb",
    "16b to 8b": "x=f16:8x256x28x28:aBcd16b layout=aBcd8b",
    "24b to 16b": "x=f32:8x240x28x28:aBcd24b layout=aBcd16b",
    "16a16b": "x=f32:256x256x3x3 layout=ABcd16a16b",
    "16b16a": "x=f32:256x256x3x3 layout=ABcd16b16a",
    "32a32b": "x=s8:64x64x28x28 layout=ABcd32a32b",
    "8a4b": "x=s8:1024x1024 layout=AB8a4b",
    "8a4b by columns": "x=s8:1024x1024 layout=BA8a4b",
    "8a2b": "x=f16:256x256x3x3 layout=ABcd8a2b",
    "4b16a4b": "x=s8:256x256x3x3 layout=ABcd4b16a4b",
    "4a8b8a4b": "x=s8:256x256x3x3:cdba layout=ABcd4a8b8a4b",
}


def offsets(index_map, index):
    def plain(digits, rest):
        total = 0
        for extent, stride in digits:
            rest, digit = np.divmod(rest, extent)
            total = total + digit * stride
        return total

    terms = (plain(term.coordinate, index) // term.block * term.jump for term in index_map.terms)
    return plain(index_map.digits, index) + sum(terms)


def first_blocks_use(executor):
    """For x and y, the share that the first block uses of the cache lines that it touches."""
    chosen = executor.plan.kernels[0]
    constants, arguments = chosen.constants, chosen.arguments
    if "count" in arguments:
        count = chosen.threads * constants["UNROLL"] * constants["VEC"]
        indices = dict.fromkeys("xy", (np.arange(1), np.arange(count)))
    elif "depth" in arguments:
        depth, span = arguments["depth"], min(2 ** arguments["span_bits"], arguments["length"])
        sides = (np.arange(1), np.arange(depth * span)), (np.arange(depth), np.arange(span))
        indices = dict(zip("xy" if constants["FLAT_SOURCE"] else "yx", sides, strict=True))
    else:
        rows = np.arange(min(constants["TILE_ROWS"], arguments["rows"]))
        columns = np.arange(min(constants["TILE_COLUMNS"], arguments["columns"]))
        indices = {"x": (columns, rows), "y": (rows, columns)}
    for name, (outer, inner) in indices.items():
        view = arguments[name]
        touched = (
            offsets(view.outer, outer)[:, None] + offsets(view.inner, inner)
        ) * view.element.itemsize
        yield (
            touched.size
            * view.element.itemsize
            / (LINE_BYTES * np.unique(touched // LINE_BYTES).size)
        )


@pytest.mark.parametrize("arguments", FAMILIES.values(), ids=FAMILIES)
def test_reads_and_writes_coalesce(host, arguments):
    assert min(first_blocks_use(plan(f"reorder {arguments}", host))) >= 0.5


def test_the_measure_notices_a_plain_gather(host, monkeypatch):
    monkeypatch.setattr(variants, "VARIANTS", [variants.gather])
    monkeypatch.setattr(variants, "_in_patches", lambda loop: loop.axes)
    assert min(first_blocks_use(plan(f"reorder {FAMILIES['square transpose']}", host))) < 0.2
