"""DeviceArray: the checking tools' array on a GPU that PyTorch reaches."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from amd_backend.devices.device import Device


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """A view of a tensor's bytes. Unlike a tensor it has NumPy's types, and negative strides."""

    device: Device
    owner: Any
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...]
    """In bytes."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    def __getitem__(self, rows: slice) -> "DeviceArray":
        chosen, (stride, *inner) = range(self.shape[0])[rows], self.strides
        return replace(
            self,
            address=self.address + chosen.start * stride,
            shape=(len(chosen), *self.shape[1:]),
            strides=(chosen.step * stride, *inner),
        )
