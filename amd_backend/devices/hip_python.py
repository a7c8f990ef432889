"""Makes hip-python call the copy of the HIP runtime that CuPy uses, and no other.

Left alone, version 7 opens the first libamdhip64.so on the loader's path, and version 10 the one
under ROCM_PATH. Either opens its copy at the first call, and keeps it.
"""

import contextlib
import functools
import importlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from amd_backend.devices.driver import Driver
from amd_backend.devices.errors import BackendError


@functools.cache
def memset_on(driver: Driver) -> Callable[..., Any]:
    """hip-python's hipMemsetD32Async."""
    may_have_opened = "hip" in sys.modules
    try:
        from hip import hip
    except ImportError as error:
        raise BackendError(
            f"CuPy's arrays need hip-python on ROCm ({error}): pip install hip-python"
        ) from error
    with _choosing(os.fsencode(driver.file)):
        hip.hipGetLastError()
    if may_have_opened and not _shares_errors(hip, driver):
        raise BackendError(
            f"hip-python has already opened another HIP runtime than CuPy's, {driver.file}. Call "
            f"amd_backend before hip-python, or set ROCM_PATH to {driver.file.parents[1]} and put "
            "its lib folder first in LD_LIBRARY_PATH."
        )
    memset: Callable[..., Any] = hip.hipMemsetD32Async
    return memset


@contextlib.contextmanager
def _choosing(file: bytes) -> Iterator[None]:
    """Version 7 has a variable for the file, and version 10 asks a function."""
    choice: object = file
    if "hip.chip" in sys.modules:
        settings, name = vars(sys.modules["hip.chip"]), "DLL"
    else:
        settings = vars(importlib.import_module("rocm.bindings.util.paths"))
        name, choice = "get_library_path", lambda *_: file
    usual, settings[name] = settings[name], choice
    try:
        yield
    finally:
        settings[name] = usual


def _shares_errors(hip: Any, driver: Driver) -> bool:
    """Whether hip-python sees an error that is provoked in this runtime."""
    driver.function("GetDeviceCount")(None)
    (seen,) = hip.hipGetLastError()
    driver.function("GetLastError")()
    return bool(int(seen))
