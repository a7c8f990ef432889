"""Whether two right ways of computing a result agree, where float64 would cost too much."""

from typing import Any

import ml_dtypes
import numpy as np

from amd_backend.core.dtypes import BOOL, DType, is_integer

_finfo: Any = ml_dtypes.finfo  # it has no annotations
_MIN_RELATIVE = 1e-3
_CHUNK = 1 << 16
"""Elements that are compared at once, so that the temporaries stay in the caches."""


def relative_allowance(element: DType) -> float:
    """A few units in the last place, since either way may round on the way."""
    return max(_MIN_RELATIVE, float(_finfo(element.numpy).eps) * (1 if element.bits == 8 else 4))


def share_that_differs(found: Any, expected: Any, element: DType) -> float:
    """Of two arrays on the host. A float may be off by its allowance, and an integer by 1.

    The allowance is of the element's own size, plus that of a typical one.
    """
    found, expected = found.ravel("K"), expected.ravel("K")
    chunks = (
        (found[n : n + _CHUNK], expected[n : n + _CHUNK]) for n in range(0, found.size, _CHUNK)
    )
    if not (changed := [(a, b) for a, b in chunks if a.tobytes() != b.tobytes()]):
        return 0
    wide, bits, wrong = np.float32 if element.bits <= 16 else np.float64, f"u{found.itemsize}", 0
    with np.errstate(all="ignore"):
        typical = _sizes(expected[:: found.size // _CHUNK | 1].astype(wide)).mean(dtype=np.float64)
        for a, b in changed:
            unlike = np.flatnonzero(a.view(bits) != b.view(bits))
            wrong += _count_wrong(
                a[unlike].astype(wide), b[unlike].astype(wide), element, float(typical)
            )
    return wrong / int(found.size)


def _sizes(values: Any) -> Any:
    return np.nan_to_num(abs(values), posinf=0)


def _count_wrong(found: Any, expected: Any, element: DType, typical: float) -> int:
    if is_integer(element) or element == BOOL:
        allowed: Any = is_integer(element)
    else:
        allowed = relative_allowance(element) * (_sizes(expected) + typical)
    same = (found == expected) | (np.isnan(found) & np.isnan(expected))
    return int(np.count_nonzero(~(same | (abs(found - expected) <= allowed))))
