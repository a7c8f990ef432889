"""LargeTrial: a Trial whose data is made, and checked, on the device."""

import functools
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from amd_backend.checking.capacity import Capacity
from amd_backend.checking.harness import harness
from amd_backend.checking.memory import POISON, Guarded, download
from amd_backend.checking.passes import Pass
from amd_backend.checking.problem import Alias
from amd_backend.checking.trial import Trial
from amd_backend.checking.values import random_values
from amd_backend.core.arrays import Array
from amd_backend.core.dtypes import U8, DType
from amd_backend.core.layout import Layout
from amd_backend.core.packed import Packed
from amd_backend.devices import Device
from amd_backend.devices.device_array import DeviceArray

_PERIOD = 1_000_003  # a prime, so that it matches no shape
_ROW_STEP_ON_HOST = 17


class _Repeated(Guarded):
    """An array whose memory repeats a block of bytes. It has no guards."""

    def __init__(self, device: Device, layout: Layout, block: Any) -> None:
        self._device, self.layout, self._start = device, layout, 0
        self.buffer = buffer = harness(device).buffer(max(layout.nbytes, 1))
        harness(device).queue_copy(block[: buffer.size], buffer)
        filled = block.size
        while filled < buffer.size:
            harness(device).queue_copy(buffer[: min(filled, buffer.size - filled)], buffer[filled:])
            filled *= 2
        self.array = self.view(buffer)

    def settle(self) -> None:
        """Nothing is kept on the host."""


@functools.cache
def _values(device: Device, port: str, element: DType) -> Any:
    random = np.random.default_rng(zlib.crc32(port.encode()))
    return harness(device).upload(random_values(port, (_PERIOD,), element, random).view(np.uint8))


@functools.cache
def _poison(device: Device) -> Any:
    return harness(device).upload(np.full(_PERIOD, POISON, np.uint8))


class LargeTrial(Trial):
    """It checks values only, not stray writes."""

    def _stage(self, a_pass: Pass, inherited: Mapping[str, Guarded]) -> dict[str, Guarded]:
        ports, given = a_pass.ports, a_pass.arrays_by_port
        unusual = any(
            isinstance(s, Alias) or s.offset or s.layout.format.blocks for s in given.values()
        )
        if unusual or any(op.kind != "eltwise" for op in ports.post_ops) or self.problem.data:
            return super()._stage(a_pass, inherited)
        memory: dict[str, Guarded] = {}
        for port, layout in ports.layouts.items():
            if port in ports.produced.values():
                memory[port] = _Repeated(self.device, layout, _poison(self.device))
            elif port in inherited and port not in given:
                memory[port] = inherited[port]
            else:
                block = _values(self.device, port, U8 if layout.is_packed else layout.element)
                memory[port] = _Repeated(self.device, layout, block)
        return memory

    @property
    def main_port(self) -> str:
        """The name of the main result."""
        return self._pass.ports.main_result

    @property
    def has_arithmetic(self) -> bool:
        """Whether the reference can compute with its arrays where they are."""
        return not isinstance(self.memory[self.main_port].buffer, DeviceArray)

    def check(self) -> None:
        """Executes, and compares with float64.

        CuPy cannot compute with fp8, nor run the reference of a dynamic scale. Such a problem's
        rows are independent, and a sample of them is checked on the host. Without CuPy, all of
        every problem is checked there.
        """
        if self.problem.arguments.get("dst_scale") == "dynamic":
            rows = slice(None, None, _ROW_STEP_ON_HOST)
            self.verify(lambda a: self.rows(download(self.device, a), rows).astype(np.float64))
        elif self.has_arithmetic:
            self.verify(self._widened)
        elif Capacity.of(self.device).fraction(self.problem) <= 1:
            self.verify()
        else:
            raise MemoryError("without CuPy it is checked on the host, which has too little memory")
        self.expected = {}  # several times the size of the problem

    def _widened(self, array: Array) -> Array:
        if isinstance(array, Packed):
            values, on = (
                np.ascontiguousarray(download(self.device, array), np.float32),
                harness(self.device),
            )
            array = on.view(on.upload(values.ravel().view(np.uint8)), 0, *Layout.of(values).storage)
        return array.astype(np.float64)

    def rows(self, array: Array, chosen: slice) -> Array:
        """Part of an array that has the first input's first axis, and all of any other."""
        first = next(iter(self.memory.values())).layout
        return array[chosen] if array.shape[:1] == first.shape[:1] else array
