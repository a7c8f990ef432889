"""Whether two right ways of computing a result agree, where float64 would cost too much."""

from typing import Any

import ml_dtypes
import numpy as np

from amd_backend.core.dtypes import BOOL, DType, is_integer

_finfo: Any = ml_dtypes.finfo  # it has no annotations
_MIN_RELATIVE = 1e-3


def relative_allowance(element: DType) -> float:
    """A few units in the last place, since either way may round on the way."""
    return max(_MIN_RELATIVE, float(_finfo(element.numpy).eps) * (1 if element.bits == 8 else 4))


def share_that_differs(found: Any, expected: Any, element: DType) -> float:
    """Of two arrays on the host. A float may be off by its allowance, and an integer by 1.

    The allowance is of the element's own size, plus that of a typical one.
    """
    found, expected = found.ravel("K"), expected.ravel("K")
    if np.array_equal(found.view(np.uint8), expected.view(np.uint8)):
        return 0
    with np.errstate(all="ignore"):
        wide = np.float32 if element.bits <= 16 else np.float64
        found, expected = found.astype(wide), expected.astype(wide)
        sizes = np.nan_to_num(abs(expected), posinf=0)
        if is_integer(element) or element == BOOL:
            allowed: Any = is_integer(element)
        else:
            allowed = relative_allowance(element) * (sizes + sizes.mean(dtype=np.float64))
        same = (found == expected) | (np.isnan(found) & np.isnan(expected))
        return 1 - float((same | (abs(found - expected) <= allowed)).mean())
