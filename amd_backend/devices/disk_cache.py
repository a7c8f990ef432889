"""Files that are slow to make, kept between processes.

An entry is a folder named for its key and its user, holding a file named for the hash of the key
and its own content. A file appears by a rename, so other processes see all of it or none, and a
damaged one no longer matches its name. The files are code, so one is used only if nobody but this
user or root could have written it.
"""

import contextlib
import hashlib
import os
import shutil
import stat
from collections.abc import Callable
from pathlib import Path

from amd_backend.devices import folders
from amd_backend.devices.errors import BackendError

CACHE_VARIABLE = "AMD_BACKEND_CACHE_DIR"


def cache_directory() -> Path | None:
    """None if none is named and there is no home."""
    chosen = os.environ.get(CACHE_VARIABLE)
    if not chosen:
        return folders.in_user_cache("amd_backend")
    folder = os.path.expanduser(chosen)
    if chosen.startswith("~") and (folder == chosen or folders.in_home("") is None):
        raise BackendError(f"{CACHE_VARIABLE} is {chosen!r}, but there is no such home folder")
    return Path(folder).absolute()


def cached_file(key: str, suffix: str, make: Callable[[Path], None]) -> Path:
    """The intact file stored under `key`. If there is none, make(path) writes it first."""
    name, cache = _digest(key.encode()), cache_directory()
    is_chosen = bool(os.environ.get(CACHE_VARIABLE))
    try:
        if cache:
            try:
                _protect(cache, is_chosen)
                return _find(cache, name, suffix) or _store(cache, name, suffix, make)
            except OSError:
                if is_chosen:
                    raise
        cache = folders.temporary_cache(CACHE_VARIABLE)
        return _find(cache, name, suffix) or _store(cache, name, suffix, make)
    except OSError as error:
        raise BackendError(
            f"cannot write to the kernel cache: {error}. Set {CACHE_VARIABLE} to a writable folder."
        ) from error


def _protect(cache: Path, is_chosen: bool) -> None:
    """Stops others from swapping our entries. A chosen folder may be shared, so it turns sticky."""
    with contextlib.suppress(OSError):  # it may be missing, or read-only
        status = cache.stat()
        if status.st_uid == folders.this_user() and status.st_mode & folders.OTHERS_WRITE:
            mode = status.st_mode
            cache.chmod(mode | stat.S_ISVTX if is_chosen else mode & ~folders.OTHERS_WRITE)


def _find(cache: Path, name: str, suffix: str) -> Path | None:
    for user in {folders.this_user(), 0}:
        entry = cache / f"{name}-{user}"
        with contextlib.suppress(OSError):
            for path in entry.glob(f"*{suffix}") if _is_only_for(user, entry) else ():
                if _is_only_for(user, path) and path.stem == _checksum(name, path):
                    return path
    return None


def _store(cache: Path, name: str, suffix: str, make: Callable[[Path], None]) -> Path:
    user, process = folders.this_user(), os.getpid()
    entry = cache / f"{name}-{user}"
    with contextlib.suppress(FileNotFoundError):
        if not _is_only_for(user, entry):
            shutil.rmtree(entry)
    folders.make_folder(entry)
    if not _is_only_for(user, entry):
        raise PermissionError(f"other users can write to {entry}")
    workshop = folders.new_folder(entry)
    try:
        made = workshop / f"new{suffix}"
        make(made)
        made.chmod(made.stat().st_mode & ~folders.OTHERS_WRITE)
        return made.replace(entry / f"{_checksum(name, made)}{suffix}")
    finally:
        if os.getpid() == process:  # and not a child that a signal handler forked
            shutil.rmtree(workshop, ignore_errors=True)


def _is_only_for(user: int, path: Path) -> bool:
    """Whether only this user can write to it. A link could lead anywhere."""
    status = path.lstat()
    open_to_others = status.st_mode & folders.OTHERS_WRITE or path.is_symlink()
    return status.st_uid == user and not open_to_others


def _checksum(name: str, path: Path) -> str:
    return _digest(name.encode() + path.read_bytes())


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
