"""The harness of a GPU that PyTorch reaches."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from amd_backend.checking.harness.host import Harness, Shape
from amd_backend.devices.device_array import DeviceArray


class TorchHarness(Harness):
    def view(self, buffer: Any, offset: int, shape: Shape, dtype: Any, strides: Shape) -> Any:
        address = buffer.address + offset
        return DeviceArray(self.device, buffer.owner, address, shape, np.dtype(dtype), strides)

    def own_stream(self) -> Any:
        return torch.cuda.stream(torch.cuda.Stream(self.device.index))

    def bytes_held(self) -> int:
        return int(torch.cuda.memory_reserved(self.device.index))

    def bytes_free(self) -> int:
        return int(torch.cuda.mem_get_info(self.device.index)[0])

    def release_memory(self) -> None:
        torch.cuda.empty_cache()

    def capture(
        self, queue: Callable[..., None], calls: Sequence[dict[str, Any]]
    ) -> Callable[[], object]:
        graph = torch.cuda.CUDAGraph()
        with self.own_stream(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Graph is empty")  # as for an empty array
            graph.capture_begin(capture_error_mode="thread_local")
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
