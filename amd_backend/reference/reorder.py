"""Reorder."""

from typing import Any

from amd_backend.reference.norm import Values, f64


def reorder(x: Any) -> dict[str, Values]:
    """y. A layout moves elements in memory, and changes none of them."""
    return {"y": f64(x)}
