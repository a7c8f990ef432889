"""Finds the shared libraries that another package has brought, and says where they are."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterable
from pathlib import Path


class _SymbolInfo(ctypes.Structure):
    """POSIX's Dl_info."""

    _fields_ = (("file", ctypes.c_char_p), ("others", ctypes.c_void_p * 3))


def find(symbol: str, candidates: Iterable[str | Path], *, load: bool) -> ctypes.CDLL | None:
    """The first candidate that has the symbol, itself or in a library that it links to.

    Without `load`, only those count that the process already has. Windows hands back a loaded
    library of the same name in any case.
    """
    mode = 0 if load else getattr(os, "RTLD_NOLOAD", 0)
    for candidate in candidates:
        with contextlib.suppress(OSError):
            if hasattr(library := ctypes.CDLL(str(candidate), mode), symbol):
                return library
    return None


def file_of(library: ctypes.CDLL, symbol: str) -> Path:
    """The file that defines the symbol."""
    if sys.platform == "win32":
        name = ctypes.create_unicode_buffer(32768)
        ctypes.windll.kernel32.GetModuleFileNameW(ctypes.c_void_p(library._handle), name, len(name))
        return Path(name.value)
    info = _SymbolInfo()
    ctypes.CDLL(None).dladdr(library[symbol], ctypes.byref(info))
    return Path(os.fsdecode(info.file)).absolute()
