"""Imports CuPy, which makes its cache folder as it is imported and assumes that there is a home."""

import importlib
import importlib.util
import os
import stat
import sys
from pathlib import Path
from typing import Any

from amd_backend.devices import folders
from amd_backend.devices.locks import Lock

CUPY_CACHE_VARIABLE = "CUPY_CACHE_DIR"
_importing = Lock()


def cupy_cache_directory() -> Path | None:
    """None if none is named, and there is no home or anyone could plant kernels in its cache."""
    if chosen := os.environ.get(CUPY_CACHE_VARIABLE):
        return Path(chosen).absolute()
    folder = folders.in_home(".cupy/kernel_cache")
    is_open = (
        folder
        and os.path.isdir(folder)
        and folder.stat().st_mode & stat.S_IWOTH & folders.OTHERS_WRITE
    )
    return None if is_open else folder


def import_cupy() -> Any:
    with _importing:
        if "cupy" in sys.modules:
            return importlib.import_module("cupy")
        if importlib.util.find_spec("cupy") is None:
            raise ModuleNotFoundError(name="cupy")
        chosen, folder = os.environ.get(CUPY_CACHE_VARIABLE), cupy_cache_directory()
        if folder is None or not (chosen or folders.is_writable(folder)):
            folder = folders.temporary_cache(CUPY_CACHE_VARIABLE)
        folders.make_folder(folder)
        os.environ[CUPY_CACHE_VARIABLE] = chosen or str(folder)
        try:
            return importlib.import_module("cupy")
        finally:
            if not chosen:  # CuPy has read it, and other processes must not inherit it
                del os.environ[CUPY_CACHE_VARIABLE]
