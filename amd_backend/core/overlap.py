"""Whether arrays share memory, decided from their layouts and addresses alone."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from amd_backend.core.layout import Layout

# The exact answer is a hard problem for contrived strides. Past this effort they count as sharing.
_MAX_WORK: Any = 100_000
_ANY_ADDRESS = 1 << 62


def overlaps(a: Layout, a_address: int, b: Layout, b_address: int) -> bool:
    """Interleaved arrays, such as the two halves of each row of a matrix, do not overlap."""
    return _share(_stand_in(a, a_address), _stand_in(b, b_address))


def overlaps_itself(layout: Layout) -> bool:
    """Whether two of the elements are at one address."""
    if not layout.size or layout.is_packed or _nests(layout):
        return False
    # Two such elements first differ on some axis, and can be moved to 0 on the axes before it.
    array = _stand_in(layout, _ANY_ADDRESS)
    for _ in layout.shape:
        if _share(array[:1], array[1:]):
            return True
        array = array[0, ...]
    return False


def _nests(layout: Layout) -> bool:
    """Whether each axis steps over all that the faster ones span, as in any slice of an array."""
    span = 0
    for stride, extent in sorted(zip(map(abs, layout.strides), layout.shape, strict=True)):
        if extent > 1 and stride <= span:
            return False
        span += stride * (extent - 1)
    return True


def _stand_in(layout: Layout, address: int) -> np.ndarray[Any, Any]:
    """A NumPy array over memory that may be a GPU's. It must never be read."""
    shape, dtype, strides = layout.storage
    interface = {
        "version": 3,
        "shape": shape,
        "typestr": f"|V{dtype.itemsize}",
        "strides": strides,
        "data": (address, True),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _share(a: np.ndarray[Any, Any], b: np.ndarray[Any, Any]) -> bool:
    try:
        return np.shares_memory(a, b, max_work=_MAX_WORK)
    except np.exceptions.TooHardError:
        return True
