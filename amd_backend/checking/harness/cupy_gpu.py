"""The harness of a GPU that CuPy reaches."""

from collections.abc import Callable, Sequence
from typing import Any

import cupy
import numpy as np

from amd_backend.checking.harness.host import Harness, Shape
from amd_backend.devices.cupy_gpu import array_over


class CupyHarness(Harness):
    def view(self, buffer: Any, offset: int, shape: Shape, dtype: Any, strides: Shape) -> Any:
        return array_over(shape, np.dtype(dtype), buffer.data + offset, strides)

    def own_stream(self) -> Any:
        with self.device.current():
            return cupy.cuda.Stream(non_blocking=True)

    def bytes_held(self) -> int:
        return int(cupy.get_default_memory_pool().total_bytes())

    def bytes_free(self) -> int:
        return int(cupy.cuda.Device(self.device.index).mem_info[0])

    def release_memory(self) -> None:
        cupy.get_default_memory_pool().free_all_blocks()

    def capture(
        self, queue: Callable[..., None], calls: Sequence[dict[str, Any]]
    ) -> Callable[[], object]:
        pool = cupy.cuda.MemoryPool()  # what the calls free is not reused while the graph lives
        with (
            self.device.current(),
            self.own_stream() as stream,
            cupy.cuda.using_allocator(pool.malloc),
        ):
            stream.begin_capture()
            try:
                for keywords in calls:
                    queue(**keywords)
            finally:
                graph = stream.end_capture()
        return lambda: (graph.launch(), pool)

    def _timing_event(self) -> Any:
        return cupy.cuda.Event()

    def _milliseconds_between(self, start: Any, end: Any) -> float:
        return float(cupy.cuda.get_elapsed_time(start, end))
