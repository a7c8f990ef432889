"""Test data on a device, in buffers that show any access outside an array's own elements."""

from typing import Any

import numpy as np

from amd_backend.checking.harness import harness
from amd_backend.checking.problem import ArraySpec
from amd_backend.checking.values import HostArray
from amd_backend.core.arrays import Array
from amd_backend.core.operands import VECTOR_BYTES
from amd_backend.core.packed import Packed
from amd_backend.devices import Device
from amd_backend.reference import pack, unpack

GUARD_BYTES = 256
POISON = 0xFF  # NaN in f64, f32, f16 and bf16


def download(device: Device, array: Array) -> HostArray:
    """The values of an array or a Packed."""
    if isinstance(array, Packed):
        return unpack(harness(device).download(array.data), array.layout)
    return harness(device).download(array)


class Guarded:
    """An array or a Packed, with poison before it, after it and in its gaps."""

    def __init__(
        self,
        device: Device,
        spec: ArraySpec,
        values: HostArray | None = None,
        guard_bytes: int = GUARD_BYTES,
    ) -> None:
        self._device, self.layout = device, spec.layout
        low, high = spec.layout.bounds
        before = guard_bytes - low
        self._start = before + -before % VECTOR_BYTES + spec.offset * spec.layout.element.itemsize
        self._initial = np.full(self._start + high + guard_bytes, POISON, np.uint8)
        if values is not None:
            stored = pack(values, self.layout) if self.layout.is_packed else values
            self._elements(self._initial)[...] = stored
        self.buffer = harness(device).upload(self._initial)
        self.array = self.view(self.buffer)

    @property
    def bytes(self) -> Any:
        """The part of the buffer that a dense array takes."""
        return self.buffer[self._start : self._start + self.layout.nbytes]

    def view(self, buffer: Any) -> Array:
        """The array within this buffer, or within a copy of it."""
        array = harness(self._device).view(buffer, self._start, *self.layout.storage)
        return Packed(array, self.layout) if self.layout.is_packed else array

    def settle(self) -> None:
        """Takes what the buffer holds now as what it should go on holding."""
        self._initial = harness(self._device).download(self.buffer)

    def is_intact(self, written: bool) -> bool:
        """Whether every byte is as it was, but for the elements of an array that is `written`.

        The padding of one that is written must be zero.
        """
        now = harness(self._device).download(self.buffer)
        if written and self.layout.is_packed:
            data = self._elements(now)
            if not np.array_equal(data, pack(unpack(data, self.layout), self.layout)):
                return False
        if written:
            self._elements(now, raw=True)[...] = self._elements(self._initial, raw=True)
        return np.array_equal(now, self._initial)

    def _elements(self, buffer: HostArray, raw: bool = False) -> HostArray:
        shape, dtype, strides = self.layout.storage
        dtype = np.dtype((np.void, dtype.itemsize)) if raw else dtype
        return np.ndarray(shape, dtype, buffer, self._start, strides)
