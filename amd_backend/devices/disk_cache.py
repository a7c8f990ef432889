"""Files that are slow to make, kept between processes.

An entry is a folder named for its key, holding a file named for the hash of its own content. A
file appears by a rename, so other processes see all of it or none, and a damaged one no longer
matches its name.
"""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from amd_backend.devices.errors import BackendError

CACHE_VARIABLE = "AMD_BACKEND_CACHE_DIR"


def cache_directory() -> Path:
    if chosen := os.environ.get(CACHE_VARIABLE):
        return Path(chosen).expanduser().absolute()
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(base).absolute() / "amd_backend"


def cached_file(key: str, suffix: str, make: Callable[[Path], None]) -> Path:
    """The intact file stored under `key`. If there is none, make(path) writes it first."""
    entry = cache_directory() / _digest(key.encode())
    for path in entry.glob(f"*{suffix}"):
        with contextlib.suppress(OSError):
            if _digest(path.read_bytes()) == path.stem:
                return path
    try:
        entry.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=entry) as workshop:
            made = Path(workshop, f"new{suffix}")
            make(made)
            return made.replace(entry / f"{_digest(made.read_bytes())}{suffix}")
    except OSError as error:
        raise BackendError(
            f"cannot write to the kernel cache: {error}. Set {CACHE_VARIABLE} to a writable folder."
        ) from error


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
