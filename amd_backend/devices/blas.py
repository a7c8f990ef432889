"""hipBLAS and cuBLAS, by ctypes: the one product that both have for every float type."""

import contextlib
import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from ctypes import byref, c_double, c_float, c_int64, c_size_t, c_void_p
from typing import Any, ClassVar, NamedTuple, Self

from amd_backend.devices import shared_objects
from amd_backend.devices.errors import BackendError
from amd_backend.devices.locks import Lock

WORKSPACE_BYTES = 32 << 20
"""What NVIDIA advises for an H100, and what rocBLAS takes by default."""
MAX_SIZE = 2**31 - 1

# hipDataType and cudaDataType agree.
TYPES = {"f32": 0, "f64": 1, "f16": 2, "bf16": 14}
_WORKSPACE_ALIGNMENT = 256
_FUNCTIONS = ("Create", "SetAtomicsMode", "SetStream", "SetWorkspace")

Entry = Callable[[int | None], AbstractContextManager[int]]
"""Makes a GPU the current one, and gives this stream or else its current one."""


class Strided(NamedTuple):
    """A batch of column-major matrices, or of their transposes. Steps are in elements."""

    element: str
    transposed: bool
    leading: int
    stride: int


class Gemm(NamedTuple):
    """c = a times b, where c is m by n."""

    m: int
    n: int
    k: int
    batches: int
    a: Strided
    b: Strided
    c: Strided


class Blas(ABC):
    """A handle of our own on one GPU, so that the array library's settings do not reach us."""

    name: ClassVar[str]
    _prefix: ClassVar[str]
    operations: ClassVar[tuple[int, int]]
    """As it is, and transposed."""
    compute_types: ClassVar[dict[str, int]]
    default_algorithm: ClassVar[int]

    def __init__(self, library: ctypes.CDLL, enter: Entry) -> None:
        self._library, self._enter = library, enter
        self._handle, self._in_use = c_void_p(), Lock()

    @classmethod
    def find(cls, files: Iterable[str], enter: Entry) -> Self | None:
        """The one that any of these loaded files links to, if it has all that we call."""
        library = shared_objects.find(f"{cls._prefix}GemmStridedBatchedEx", files, load=False)
        with contextlib.suppress(AttributeError):
            if library and all(map((found := cls(library, enter))._function, _FUNCTIONS)):
                return found
        return None

    def prepare(self, gemm: Gemm) -> Callable[[list[int], int | None], None]:
        """Gives a function of the addresses of a, b, c and the workspace, and of a stream."""
        wide = gemm.c.element == "f64"
        one, zero = (byref((c_double if wide else c_float)(number)) for number in (1, 0))
        first = *(self.operations[m.transposed] for m in (gemm.a, gemm.b)), *gemm[:3], one
        a, b, c = ((TYPES[m.element], m.leading, c_int64(m.stride)) for m in gemm[4:])
        last = gemm.batches, self.compute_types["f64" if wide else "f32"], self.default_algorithm
        with self._enter(None), self._in_use:
            self._handle = handle = self._handle or self._new_handle()

        def queue(addresses: list[int], stream: int | None) -> None:
            at_a, at_b, at_c = map(c_void_p, addresses[:3])
            # The call's own workspace, so that streams share nothing and a graph can hold it.
            skipped = -addresses[3] % _WORKSPACE_ALIGNMENT
            workspace = c_void_p(addresses[3] + skipped)
            size = c_size_t(WORKSPACE_BYTES - _WORKSPACE_ALIGNMENT)
            with self._enter(stream) as chosen, self._in_use:
                self._call("SetStream", handle, c_void_p(chosen))
                self._call("SetWorkspace", handle, workspace, size)
                operands = at_a, *a, at_b, *b, zero, at_c, *c
                self._call("GemmStridedBatchedEx", handle, *first, *operands, *last)

        return queue

    def _new_handle(self) -> c_void_p:
        self._call("Create", byref(handle := c_void_p()))
        self._call("SetAtomicsMode", handle, 0)  # not allowed
        return handle

    @abstractmethod
    def _function(self, name: str) -> Any:
        """By its name without the vendor's prefix."""

    def _call(self, name: str, *arguments: Any) -> None:
        if status := (function := self._function(name))(*arguments):
            raise BackendError(
                f"{function.__name__} gave status {status}. To multiply without {self.name}, set "
                "AMD_BACKEND_VENDOR_BLAS=0."
            )


class Hipblas(Blas):
    name, _prefix = "hipBLAS", "hipblas"
    operations, default_algorithm = (111, 112), 160
    compute_types: ClassVar = {"f32": 2, "f64": 7}

    def _function(self, name: str) -> Any:
        if name == "SetWorkspace":  # which ROCm 6's hipBLAS lacks. Its handle is rocBLAS's
            return self._library.rocblas_set_workspace
        # In ROCm 6, the form that takes hipDataType has this suffix. ROCm 7 has only that form.
        plain = getattr(self._library, self._prefix + name)
        return getattr(self._library, f"{self._prefix}{name}_v2", plain)


class Cublas(Blas):
    name, _prefix = "cuBLAS", "cublas"
    operations, default_algorithm = (0, 1), -1
    compute_types: ClassVar = {"f32": 68, "f64": 70}

    _NO_NARROW_REDUCTIONS = 16  # of cublasMath_t, which without further bits also forbids TF32

    def _new_handle(self) -> c_void_p:
        self._call("SetMathMode", handle := super()._new_handle(), self._NO_NARROW_REDUCTIONS)
        return handle

    def _function(self, name: str) -> Any:
        suffix = "_v2" if name in ("Create", "SetStream", "SetWorkspace") else ""
        return getattr(self._library, self._prefix + name + suffix)
