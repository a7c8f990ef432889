"""A large plain Product, by the BLAS that the arrays' library has loaded."""

import math
import os
from collections.abc import Sequence

from amd_backend.core.axes import Axis, locate
from amd_backend.core.formula import CARRIED
from amd_backend.core.operands import Operand, Place, temporary
from amd_backend.core.plan import LibraryCall, Plan
from amd_backend.core.tuning import Variant
from amd_backend.devices import BackendError, Device, Target, blas
from amd_backend.devices.blas import Gemm, Strided
from amd_backend.devices.device import Queue
from amd_backend.loops.tiles.arithmetic import MAX_SCRATCH_BYTES
from amd_backend.loops.tiles.product import Product
from amd_backend.loops.tiles.results import finish, sums_in_scratch
from amd_backend.loops.tiles.tuning import VendorTuning

VARIABLE = "AMD_BACKEND_VENDOR_BLAS"
# rocBLAS ends the process on a GPU that it was not built for. ROCm's own builds have these.
_TARGETS = ("sm_", "gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1101", "gfx120")
_ALIGNMENT_ROOM = 64


def vendor_blas(product: Product, target: Target) -> Plan | str:
    tuning, (batches, rows, columns), depth = VendorTuning.of(target), product.sizes, product.depth
    x, weights, y = product.rows, product.columns, product.result
    element, wide = x.values.element, product.op.compute_type
    if not _is_wanted():
        return f"{VARIABLE} is 0"
    if (
        element != weights.values.element
        or element.name not in blas.TYPES
        or any((*x[1:], *weights[1:]))
    ):
        return "its operands are quantized, or of two types"
    if (element.name, target.architecture) == ("f16", "gfx90a"):
        return "on gfx90a the BLAS takes f16's denormals as 0"
    if batches * rows * columns * depth.extent < tuning.min_vendor_work:
        return "it is too small to repay the call"

    # The BLAS is column-major, so to it the result is columns by rows.
    a = _strided(weights.values, product.column_axes, [depth], product.batch_axes)
    b = _strided(x.values, [depth], product.row_axes, product.batch_axes)
    c = _strided(y, product.column_axes, product.row_axes, product.batch_axes)
    if not (a and b) or max(batches, rows, columns, depth.extent) > blas.MAX_SIZE:
        return "its operands are not matrices with a stride of 1, evenly spaced, under 2**31 a side"
    place, then = Place(y.port), []
    plain = product.first == CARRIED and not product.op.epilogue and y.element in (element, wide)
    if not (plain and c and not c.transposed):
        # The sums stay in the compute type, so that the result is rounded only once.
        place, c = sums_in_scratch(product, 1), Strided(wide.name, False, columns, rows * columns)
        then = [finish(product, place, 1)]
        if depth.extent * element.itemsize < tuning.min_vendor_line_bytes:
            return "k is too short to repay a further pass over the result"
        if (
            math.prod(product.sizes) * wide.itemsize + blas.WORKSPACE_BYTES + _ALIGNMENT_ROOM
            > MAX_SCRATCH_BYTES
        ):
            return "its sums would not fit in the scratch"
    if isinstance(library := target.find_blas(), str):
        return library
    gemm = Gemm(columns, rows, depth.extent, batches, a, b, c)

    def prepare(device: Device) -> Queue:
        if isinstance(found := device.target.find_blas(), str):
            raise BackendError(
                f"{found}. Build the executor for these arrays, or set {VARIABLE}=0."
            )
        return found.prepare(gemm)

    workspace = temporary("BLAS workspace", blas.WORKSPACE_BYTES)
    places = Place(weights.values.port), Place(x.values.port), place, workspace
    return Plan([LibraryCall(f"{library.name} GemmStridedBatchedEx", places, prepare), *then])


VENDOR_BLAS = Variant(vendor_blas, targets=_TARGETS)


def is_available(target: Target) -> bool:
    known = target.architecture.startswith(_TARGETS)
    return known and _is_wanted() and not isinstance(target.find_blas(), str)


def _is_wanted() -> bool:
    if (setting := os.environ.get(VARIABLE) or "1") not in ("0", "1"):
        raise ValueError(f"{VARIABLE} is {setting!r}; it must be 0 or 1")
    return setting == "1"


def _strided(operand: Operand, *indices: Sequence[Axis]) -> Strided | None:
    """The indices are a matrix's first and second, and the batch."""
    maps = locate(operand.addressing, *indices)
    if any(len(each.digits) > 1 or each.terms for each in maps):
        return None
    (first,), (second,), (batch,) = (each.digits for each in maps)
    for transposed, (fast, slow) in enumerate(((first, second), (second, first))):
        leading = slow.stride if slow.extent > 1 else fast.extent
        if fast.stride == 1 and fast.extent <= leading <= blas.MAX_SIZE and batch.stride >= 0:
            stride = batch.stride if batch.extent > 1 else 0
            return Strided(operand.element.name, bool(transposed), leading, stride)
    return None
