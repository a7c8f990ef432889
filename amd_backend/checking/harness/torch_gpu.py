"""The harness of a GPU that PyTorch reaches."""

import warnings
from collections.abc import Callable, Sequence
from ctypes import c_size_t, c_void_p
from typing import Any

import numpy as np
import torch

from amd_backend.checking.harness.host import Bytes, Harness, Shape
from amd_backend.devices.device_array import DeviceArray


class TorchHarness(Harness):
    def view(self, buffer: Any, offset: int, shape: Shape, dtype: Any, strides: Shape) -> Any:
        address = buffer.address + offset
        return DeviceArray(self.device, buffer.owner, address, shape, np.dtype(dtype), strides)

    def upload(self, data: Bytes) -> Any:
        buffer, data = self.buffer(data.size), np.ascontiguousarray(data)
        self._copy("HtoD", buffer.address, data.ctypes.data, data.size)
        return buffer

    def queue_copy(self, x: Any, y: Any) -> None:
        self._copy("DtoD", y.address, x.address, x.size)

    def own_stream(self) -> Any:
        return torch.cuda.stream(torch.cuda.Stream(self.device.index))

    def bytes_held(self) -> int:
        return int(torch.cuda.memory_reserved(self.device.index))

    def bytes_free(self) -> int:
        return int(torch.cuda.mem_get_info(self.device.index)[0])

    def release_memory(self) -> None:
        torch.cuda.empty_cache()

    def read_bytes(self, array: Any, before: int, into: Bytes) -> None:
        self._copy("DtoH", into.ctypes.data, array.address - before, into.size)

    def capture(
        self, queue: Callable[..., None], calls: Sequence[dict[str, Any]]
    ) -> Callable[[], object]:
        graph = torch.cuda.CUDAGraph()
        with self.own_stream(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Graph is empty")  # as for an empty array
            graph.capture_begin()
            try:
                for keywords in calls:
                    queue(**keywords)
            finally:
                graph.capture_end()
        replay: Callable[[], object] = graph.replay
        return replay

    def _timing_event(self) -> Any:
        return torch.cuda.Event(enable_timing=True)

    def _milliseconds_between(self, start: Any, end: Any) -> float:
        return float(start.elapsed_time(end))

    def _copy(self, way: str, to: int, source: int, nbytes: int) -> None:
        """On the current stream. It is waited for if it involves the host's memory."""
        if not nbytes:
            return
        with self.device.current():
            stream = c_void_p(self.device.stream())
            addresses = c_void_p(to), c_void_p(source)
            self.device.driver.call(f"Memcpy{way}Async", *addresses, c_size_t(nbytes), stream)
            if "H" in way:
                self.device.driver.call("StreamSynchronize", stream)
