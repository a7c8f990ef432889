"""AMD GPUs through CuPy: hipRTC by `cupy.RawModule`, and hipMemsetD32Async by hip-python."""

import ctypes
import functools

from cupy_backends.cuda.api import runtime

from amd_backend.devices import hip_python
from amd_backend.devices.cupy_gpu import CupyGpu
from amd_backend.devices.driver import Hip


@functools.cache
def _driver() -> Hip:
    """The copy of the runtime that CuPy links to."""
    return Hip(ctypes.CDLL(runtime.__file__))


class RocmDevice(CupyGpu):
    compiler_remedy = (
        "CuPy needs a whole ROCm: set ROCM_HOME to its root, and put its hipcc on PATH. PyTorch's "
        'tensors need neither; to use PyTorch, give the device as "torch".'
    )

    def __init__(self, index: int) -> None:
        super().__init__(_driver(), index)
        self._memset = hip_python.memset_on(self.driver)

    def _fill(self, address: int, bits: int, words: int, stream: int) -> None:
        signed = bits - (bits >> 31 << 32)  # the value is a C int
        (status,) = self._memset(address, signed, words, stream)
        if int(status):
            raise self._launch_error(self.driver.describe_failure("MemsetD32Async", int(status)))

    def dlpack_stream(self) -> int:
        # On ROCm, DLPack has no name for the legacy stream, 1, or the per-thread one, 2.
        return 0 if (handle := self.stream()) in (1, 2) else handle
