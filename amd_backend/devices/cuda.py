"""NVIDIA GPUs through CuPy: NVRTC by `cupy.RawModule`, and cuMemsetD32Async by cuda-bindings."""

from cupy.cuda import runtime

from amd_backend.devices.cupy_gpu import CupyGpu
from amd_backend.devices.driver import Cuda
from amd_backend.devices.errors import BackendError


class CudaDevice(CupyGpu):
    compiler_remedy = 'CuPy needs NVRTC, which the "cuda12" and "cuda13" extras install.'

    def __init__(self, index: int) -> None:
        super().__init__(Cuda(), index)
        try:
            from cuda.bindings import driver
        except ImportError as error:
            raise BackendError(
                f'CuPy\'s arrays need cuda-bindings ({error}): install the "cuda12" or '
                '"cuda13" extra.'
            ) from error
        self._memset = driver.cuMemsetD32Async

    def _fill(self, address: int, bits: int, words: int, stream: int) -> None:
        runtime.setDevice(self.index)  # a new thread has no driver context until this
        (status,) = self._memset(address, bits, words, stream)
        if status:
            raise self._launch_error(self.driver.describe_failure("MemsetD32Async", int(status)))

    def dlpack_stream(self) -> int:
        return self.stream() or 1  # DLPack's name for CUDA's default stream
