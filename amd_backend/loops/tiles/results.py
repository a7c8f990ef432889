"""How a product's sums reach its result: straight from its kernel, or by way of scratch."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from amd_backend.core.axes import IndexMap, ceil_div
from amd_backend.core.dtypes import DType
from amd_backend.core.formula import CARRIED
from amd_backend.core.layout import Digit
from amd_backend.core.operands import Divisor, Place, View, pack_for, temporary
from amd_backend.core.plan import Kernels, Launch
from amd_backend.devices import Target
from amd_backend.loops.tiles.product import Product
from amd_backend.loops.tiles.tuning import TileTuning


class Destination(NamedTuple):
    output: Mapping[str, Any]
    pack: int
    then: list[Kernels]


def destination(product: Product, parts: int, in_packs: bool = True) -> Destination:
    """For a kernel that sums k in so many parts."""
    if parts == 1:
        pack = _result_pack(product) if in_packs else 1
        return Destination(product.output(pack), pack, [])
    element, (batches, rows, columns) = product.op.compute_type, product.sizes
    pack = pack_for(element, 0)
    pack = pack if in_packs and columns % pack == 0 else 1
    place = sums_in_scratch(product, parts)
    sums = dense(element, place, parts * batches * rows, columns, pack)
    return Destination(
        {"y": sums, "epilogue": {"first": CARRIED}}, pack, [finish(product, place, parts)]
    )


def sums_in_scratch(product: Product, parts: int) -> Place:
    return temporary("sums", parts * math.prod(product.sizes) * product.op.compute_type.itemsize)


def finish(product: Product, place: Place, parts: int) -> Kernels:
    """There are several parts only if the result is small, and then each element needs a thread."""
    pack, size = _result_pack(product) if parts == 1 else 1, math.prod(product.sizes)
    sums = dense(product.op.compute_type, place, parts, size, pack)
    return adding_parts(product.target, sums, product.sizes[2], product.output(pack), parts > 1)


def adding_parts(
    target: Target, sums: View, columns: int, output: Mapping[str, Any], several: bool = True
) -> Kernels:
    """Stores the result, from parts by all its elements, row-major with so many columns."""
    tuning, (parts, _), (size, _) = TileTuning.of(target), *sums.outer.digits, *sums.inner.digits
    arguments = {
        "output": output,
        "parts": sums,
        "part_count": parts,
        "count": size,
        "columns": Divisor(columns),
    }
    constants = {"VEC": sums.pack, "UNROLL": tuning.finish_parts if several else 1}
    launch = Launch("finish_product", ceil_div(size, sums.pack * tuning.finish_threads))
    rest = sums.element, constants, arguments, [launch]
    return Kernels("tiles/finish.hip", tuning.finish_threads, *rest)


def _result_pack(product: Product) -> int:
    """The widest or none, so that odd sizes share a kernel."""
    pack = pack_for(product.result.element, 0)
    whole = product.sizes[2] % pack == 0 and product.output(pack)["y"].access == "VECTOR"
    return pack if whole else 1


def dense(element: DType, place: Place, outer: int, inner: int, pack: int = 1) -> View:
    maps = IndexMap((Digit(outer, inner),)), IndexMap((Digit(inner, 1),))
    return View(place, element, *maps, pack)
