"""NVIDIA GPUs: NVRTC through CuPy, and cuMemsetD32Async through cuda-bindings."""

from typing import Any

from cupy.cuda import runtime

from amd_backend.devices.errors import BackendError
from amd_backend.devices.gpu import GpuDevice


class CudaDevice(GpuDevice):
    kind = "cuda"
    compiler_remedy = 'CuPy needs NVRTC, which the "cuda12" and "cuda13" extras install.'

    def __init__(self, index: int) -> None:
        super().__init__(index)
        try:
            from cuda.bindings import driver
        except ImportError as error:
            raise BackendError(
                f'the cuda device needs cuda-bindings ({error}): install the "cuda12" or '
                '"cuda13" extra.'
            ) from error
        self._memset = driver.cuMemsetD32Async

    def _architecture(self, properties: dict[str, Any]) -> str:
        return f"sm_{properties['major']}{properties['minor']}"

    def _fill(self, address: int, bits: int, words: int, stream: int) -> None:
        runtime.setDevice(self.index)  # a new thread has no driver context until this
        (status,) = self._memset(address, bits, words, stream)
        if status:
            raise BackendError(f"cuMemsetD32Async failed on {self}: {status!r}")
