"""AMD GPUs: hipRTC through CuPy, and hipMemsetD32Async through hip-python."""

import os
from pathlib import Path
from typing import Any

from amd_backend.devices.errors import BackendError
from amd_backend.devices.gpu import GpuDevice

_RUNTIME = "libamdhip64.so"
_SEARCH_REMEDY = (
    "set ROCM_PATH to the ROCm that CuPy uses, and put its lib folder first in LD_LIBRARY_PATH."
)


class RocmDevice(GpuDevice):
    kind = "rocm"
    compiler_remedy = "CuPy needs ROCm's root in ROCM_HOME and its hipcc on PATH."

    def __init__(self, index: int) -> None:
        super().__init__(index)
        self._memset = _load_memset()

    def _architecture(self, properties: dict[str, Any]) -> str:
        name: str = properties["gcnArchName"].decode()
        return name.partition(":")[0]

    def _fill(self, address: int, bits: int, words: int, stream: int) -> None:
        signed = bits - (bits >> 31 << 32)  # the value is a C int
        (status,) = self._memset(address, signed, words, stream)
        if int(status):
            raise BackendError(f"hipMemsetD32Async failed on {self}: {status!r}")


def _load_memset() -> Any:
    """hip-python's memset, once it is certain to reach the runtime that CuPy uses.

    hip-python opens the runtime by its unversioned name, which may be another copy than CuPy's,
    and one copy's streams mean nothing to another.
    """
    before = _loaded_runtimes()
    try:
        from hip import hip

        hip.hipGetDeviceCount()  # the first call opens the library
    except ImportError as error:
        raise BackendError(
            f'the rocm device needs hip-python ({error}): install the "rocm" extra.'
        ) from error
    except RuntimeError as error:
        raise BackendError(
            f"hip-python cannot open {_RUNTIME} ({error}): {_SEARCH_REMEDY}"
        ) from error
    if before and (others := _loaded_runtimes() - before or _remembered_others):
        _remembered_others.update(others)
        raise BackendError(
            f"CuPy uses {', '.join(sorted(before - others))} but hip-python opened "
            f"{', '.join(sorted(others))}: {_SEARCH_REMEDY}"
        )
    return hip.hipMemsetD32Async


# A second copy stays loaded, so on the next attempt it would no longer look new.
_remembered_others: set[str] = set()


def _loaded_runtimes() -> set[str]:
    mappings = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    paths = {line.split(maxsplit=5)[-1] for line in mappings}
    return {path for path in paths if os.path.basename(path).startswith(_RUNTIME)}
