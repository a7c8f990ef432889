"""Folders that no other user can write to, whatever the umask, with or without a home."""

import functools
import logging
import os
import shutil
import stat
import tempfile
from multiprocessing.util import Finalize
from pathlib import Path

from amd_backend.devices.locks import delaying_forks

# Elsewhere, a file's mode and owner say nothing of who may write to it.
OTHERS_WRITE = stat.S_IWGRP | stat.S_IWOTH if os.name == "posix" else 0


def this_user() -> int:
    return os.geteuid() if hasattr(os, "geteuid") else 0


def in_home(name: str) -> Path | None:
    """None if there is no home, or only an empty or a relative one."""
    home = os.environ.get("HOME", os.path.expanduser("~"))
    return Path(home, name) if os.path.isabs(home) else None


def in_user_cache(name: str) -> Path | None:
    base = os.environ.get("XDG_CACHE_HOME", "")
    return Path(base, name) if os.path.isabs(base) else in_home(f".cache/{name}")


def in_user_config(name: str) -> Path | None:
    base = os.environ.get("XDG_CONFIG_HOME", "")
    return Path(base, name) if os.path.isabs(base) else in_home(f".config/{name}")


def make_folder(folder: Path) -> None:
    """With its parents, which `mkdir(parents=True)` would leave to the umask."""
    for path in (*reversed(folder.parents), folder):
        if not path.is_dir():
            path.mkdir(0o755, exist_ok=True)


def is_writable(folder: Path | None) -> bool:
    """Makes the folder if it is missing."""
    if folder is None:
        return False
    try:
        make_folder(folder)
    except OSError:
        return False
    return os.access(folder, os.W_OK | os.X_OK)


def new_folder(parent: Path | None = None) -> Path:
    """For this user alone, under a name that nobody can foresee.

    A TemporaryDirectory would not do: a forked child deletes its parent's when it exits.
    """
    with delaying_forks:
        return Path(tempfile.mkdtemp(prefix="amd_backend-", dir=parent))


def temporary_cache(variable: str) -> Path:
    """Stands in, until this process ends, for the cache that this variable would name."""
    return _temporary_cache(variable, os.getpid())


@functools.cache
def _temporary_cache(variable: str, process: int) -> Path:
    folder = new_folder()
    # Unlike atexit, this runs in multiprocessing's workers, and only in the process that asks.
    Finalize(None, shutil.rmtree, (folder, True), exitpriority=0)
    logging.getLogger("amd_backend").warning(
        "amd_backend has no cache folder that it can use, so each process compiles its own "
        "kernels. Set %s to keep them.",
        variable,
    )
    return folder
