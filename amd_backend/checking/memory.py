"""Test data on a device, in buffers that show any access outside an array's own elements."""

from typing import Any

import numpy as np

from amd_backend.checking.problem import ArraySpec
from amd_backend.core.dtypes import DType
from amd_backend.core.operands import VECTOR_BYTES
from amd_backend.devices import Device

GUARD_BYTES = 256
POISON = 0xFF  # NaN in every float type
# Larger arrays repeat their values. A prime, so that the period matches no shape.
_PERIOD = 1_000_003


def random_values(
    name: str, shape: tuple[int, ...], element: DType, random: np.random.Generator
) -> np.ndarray[Any, Any]:
    """Ordinary data for an argument: off centre, and positive for a variance."""
    count = min(int(np.prod(shape)), _PERIOD)
    if element.numpy.kind in "iu":
        limits = np.iinfo(element.numpy)
        values = random.integers(
            max(limits.min, -(2**40)), min(limits.max, 2**40), count, endpoint=True
        )
    elif name.endswith("variance"):
        values = random.uniform(0.25, 4, count)  # type: ignore[assignment]
    else:
        values = random.normal(0.5, 2, count)  # type: ignore[assignment]
    return np.resize(values.astype(element.numpy), shape)


class Guarded:
    """An array with poison before it, after it and in its gaps."""

    def __init__(
        self,
        device: Device,
        spec: ArraySpec,
        values: np.ndarray[Any, Any] | None = None,
        guard_bytes: int = GUARD_BYTES,
    ) -> None:
        self._device, self.layout = device, spec.layout
        low, high = spec.layout.bounds
        before = guard_bytes - low
        self._start = before + -before % VECTOR_BYTES + spec.offset * spec.layout.element.itemsize
        self._initial = np.full(self._start + high + guard_bytes, POISON, np.uint8)
        if values is not None:
            self._elements(self._initial)[...] = values
        self.buffer = device.upload(self._initial)
        self.array = self.view(self.buffer)

    def view(self, buffer: Any) -> Any:
        """The array within this buffer, or within a copy of it."""
        layout = self.layout
        return self._device.view(
            buffer, self._start, layout.shape, layout.element.numpy, layout.byte_strides
        )

    def is_intact(self, written: bool) -> bool:
        """Whether every byte is as it was, but for the elements of an array that is `written`."""
        now = self._device.download(self.buffer)
        if written:
            self._elements(now, raw=True)[...] = self._elements(self._initial, raw=True)
        return np.array_equal(now, self._initial)

    def _elements(self, buffer: np.ndarray[Any, Any], raw: bool = False) -> np.ndarray[Any, Any]:
        element = self.layout.element
        dtype = np.dtype((np.void, element.itemsize)) if raw else element.numpy
        return np.ndarray(self.layout.shape, dtype, buffer, self._start, self.layout.byte_strides)
