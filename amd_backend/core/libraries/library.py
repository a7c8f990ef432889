"""Library: what the rest of the package asks of an array library."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from amd_backend.devices import Device
from amd_backend.devices.device import Allocator

Array = Any
"""A NumPy or CuPy array, a PyTorch tensor, any other array with DLPack, or a Packed."""

Description = tuple[Device, tuple[int, ...], tuple[int, ...] | str, np.dtype[Any]]
"""An array's device, shape, strides in bytes (or a Packed's tag) and dtype. It is hashable."""

Storage = tuple[tuple[int, ...], np.dtype[Any], tuple[int, ...]]
"""A shape, a dtype and strides in bytes."""

UNCACHEABLE: list[Any] = []
"""Stands in a key for an array that must be refused or copied. It makes the key unhashable."""


class Library(ABC):
    """By default, results and streams are the device's own: NumPy's or CuPy's."""

    is_foreign = False
    """Whether its memory may be reused as soon as an array is dropped, whatever is still queued."""
    has_versions = False
    """Whether it counts the writes to each array."""

    @abstractmethod
    def describe(self, array: Array, argument: str) -> tuple[Description, int]:
        """The description, and the address of the first element."""

    def extend_key(self, array: Array, key: list[Any]) -> int:
        """Quickly appends all that a call's validity depends on, and gives the address."""
        description, address = self.describe(array, "an array")
        key.append((self, description))
        return address

    def materialize(self, array: Array, argument: str) -> Array:
        """The array, or a copy if its memory does not hold its values."""
        return array

    def check_usable(self, array: Array, argument: str) -> None:  # noqa: B027
        """Refuses an array that can be described, but not computed with."""

    def before_write(self, array: Array, argument: str) -> None:  # noqa: B027
        """Refuses an array that must not be written."""

    def version(self, array: Array) -> int | None:
        """A number that changes whenever the array is written, if it has one."""
        return None

    def count_write(self, array: Array) -> None:  # noqa: B027
        """Changes the array's version."""

    def allocator(self, device: Device, storage: Storage, nbytes: int) -> Allocator:
        return device.allocator(*storage, nbytes)

    def current_stream(self, device: Device) -> Callable[[], int] | None:
        """What gives the handle of its current stream, unless that is the device's own."""
        return None
