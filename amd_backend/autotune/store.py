"""Store: adds winners to the tuning file, which other processes may be reading or adding to."""

import logging
import os
import shutil
import tempfile
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from filelock import FileLock

from amd_backend.core import winners
from amd_backend.core.winners import UnusableFileError, Winner, Winners
from amd_backend.devices import BackendError, folders


class Store:
    def __init__(self) -> None:
        """Refuses a place that it could not write to, before any time is spent."""
        if (named := winners.location()) is None:
            raise BackendError(f"there is no home to store tuning in. Set {winners.VARIABLE}.")
        self._named, self.path = named, Path(os.path.realpath(named))
        usable = self.path.is_file() and os.access(self.path, os.R_OK)
        if not folders.is_writable(self.path.parent) or self.path.exists() != usable:
            raise BackendError(
                f"cannot store tuning in {named}. Set {winners.VARIABLE} to a file in a writable "
                "folder."
            )
        self._lock = FileLock(f"{self.path}.lock", mode=0o666)  # the folder may be a team's

    def timing_alone(self) -> AbstractContextManager[Any]:
        """Processes that share the file take turns to time, since they may share a GPU."""
        return self._lock

    def add(self, model: str, name: str, winner: Winner) -> None:
        winners.in_force(self._named).setdefault(model, {})[name] = winner
        with self._lock:
            stored = self._read()
            stored.setdefault(model, {})[name] = winner
            new = Path(f"{self.path}.new")
            new.write_text(winners.as_text(stored), encoding="utf-8")
            if self.path.exists():
                shutil.copymode(self.path, new)
            new.replace(self.path)

    def _read(self) -> Winners:
        """A file that cannot be used is kept, under another name."""
        try:
            return winners.read(self.path)
        except UnusableFileError:
            handle, kept = tempfile.mkstemp(".old", f"{self.path.name}.", self.path.parent)
            os.close(handle)
            self.path.replace(kept)
            logging.getLogger("amd_backend").warning(
                "amd_backend has moved the unusable tuning file to %s.", kept
            )
            return {}
