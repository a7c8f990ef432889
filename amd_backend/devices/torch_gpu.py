"""A GPU through PyTorch: its memory and streams, and the runtime and compiler that it brought."""

import contextlib
import functools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
import torch

from amd_backend.devices import shared_objects
from amd_backend.devices.device import Queue, Work
from amd_backend.devices.device_array import DeviceArray
from amd_backend.devices.driver import Cuda, Driver, Hip
from amd_backend.devices.errors import BackendError
from amd_backend.devices.gpu import GpuDevice, argument_buffer
from amd_backend.devices.rtc import RuntimeCompiler
from amd_backend.devices.source import Source

_FIRST_TORCH = (2, 8)
_INVALID_CONTEXT = 201
_MAX_SHARED_BYTES = 8  # CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
_LIBRARIES = Path(torch.__file__).with_name("lib")
_pointer: Callable[[int], Any] = c_void_p.from_param  # quicker to pass than a c_void_p


@functools.cache
def _driver() -> Driver:
    if not torch.version.hip:
        return Cuda()
    # A name alone could be CuPy's copy, so what PyTorch links to or carries comes first.
    major = torch.version.hip.partition(".")[0]
    names = f"libamdhip64.so.{major}", f"amdhip64_{major}.dll"
    candidates = torch._C.__file__, _LIBRARIES / "libamdhip64.so", *names
    if library := shared_objects.find("hipModuleLaunchKernel", candidates, load=False):
        return Hip(library)
    raise BackendError("PyTorch is built for ROCm, but has loaded no HIP runtime. Reinstall it.")


@functools.cache
def _compiler() -> RuntimeCompiler:
    if torch.version.hip:  # every way of installing ROCm puts hipRTC beside the runtime
        beside = map(_driver().file.parent.glob, ("libhiprtc.so*", "hiprtc[0-9]*.dll"))
        return RuntimeCompiler(_driver(), [file for files in beside for file in sorted(files)])
    major = torch.version.cuda.partition(".")[0]
    names = f"libnvrtc.so.{major}", f"nvrtc64_{major}0_0.dll"
    return RuntimeCompiler(_driver(), [_LIBRARIES / "libcaffe2_nvrtc.so", *names])


class TorchGpu(GpuDevice):
    """PyTorch says "cuda" for both kinds."""

    library = "PyTorch"
    compiler_remedy = (
        "If the compiler is lost or does not know this GPU, a newer PyTorch brings one."
    )

    def __init__(self, index: int) -> None:
        if tuple(map(int, torch.__version__.split(".")[:2])) < _FIRST_TORCH:
            raise BackendError(f"PyTorch is {torch.__version__}; it must be 2.8 or later.")
        super().__init__(_driver(), index)
        self.choice = f"torch:{index}"

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        with torch.cuda.device(self.index):
            self.driver.make_current(self.index)
            yield

    def _blas_files(self) -> Sequence[str]:
        return [torch._C.__file__]

    def _compile(self, text: str) -> tuple[c_void_p, bytes]:
        code = _compiler().compile(text, self._compiler_target)
        with self.current():
            return self.driver.handle("ModuleLoadData", code), code  # HIP may read the code later

    def _prepare(self, work: Work) -> Queue:
        fills, source, grid, threads, blank, holes, shared_bytes = work
        index, driver, current_gpu = self.index, self.driver, torch._C._cuda_getDevice
        has_others = torch.cuda.device_count() > 1
        memset, launch = driver.function("MemsetD32Async"), driver.function("LaunchKernel")
        memsets = [(*fill[:3], c_size_t(fill.words)) for fill in fills]
        launches = [(self._kernel(source, name, shared_bytes), blocks) for name, blocks in grid]
        spares: deque[tuple[memoryview, Any]] = deque()

        def queue(addresses: list[int], stream: int | None) -> None:
            if self._is_inherited:
                raise self._fork_error()
            if has_others and current_gpu() != index:
                with self.current():
                    return queue(addresses, stream)
            try:
                filled, arguments = spare = spares.pop()
            except IndexError:
                filled, address = argument_buffer(blank)
                filled, arguments = spare = filled, byref(c_void_p(address))
            for word, slot, offset in holes:
                filled[word] = addresses[slot] + offset
            handle = _pointer(self.stream() if stream is None else stream)
            for slot, offset, bits, words in memsets:
                fill = _pointer(addresses[slot] + offset), bits, words, handle
                if status := memset(*fill):
                    self._recover("MemsetD32Async", fill, status)
            for kernel, blocks in launches:
                call = kernel, blocks, 1, 1, threads, 1, 1, shared_bytes, handle, arguments, None
                if status := launch(*call):
                    self._recover("LaunchKernel", call, status)
            spares.append(spare)

        return queue

    def _kernel(self, source: Source, name: str, shared_bytes: int) -> Any:
        module, _ = self.module(source)
        with self.current():
            function = self.driver.handle("ModuleGetFunction", module, name.encode())
            if shared_bytes:
                self.driver.call("FuncSetAttribute", function, _MAX_SHARED_BYTES, shared_bytes)
        return _pointer(function.value or 0)

    def _recover(self, function: str, arguments: tuple[Any, ...], status: int) -> None:
        """A thread whose tensors all came from PyTorch's pool has no CUDA context yet."""
        if status == _INVALID_CONTEXT:
            self.driver.make_current(self.index)
            status = self.driver.function(function)(*arguments)
        if status:
            raise self._launch_error(self.driver.describe_failure(function, status))

    def stream(self) -> int:
        # The public torch.cuda.current_stream takes 5 us longer.
        handle: int = torch._C._cuda_getCurrentRawStream(self.index)
        return handle

    def allocate(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], strides: tuple[int, ...], nbytes: int
    ) -> tuple[DeviceArray, int]:
        """For calls on DeviceArrays. Results for tensors come from core/libraries/pytorch.py."""
        try:
            owner = torch.empty_strided(
                (nbytes,), (1,), dtype=torch.uint8, device=f"cuda:{self.index}"
            )
        except torch.OutOfMemoryError as error:
            raise MemoryError(str(error)) from error
        address = owner.data_ptr()
        return DeviceArray(self, owner, address, shape, dtype, strides), address
