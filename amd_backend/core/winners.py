"""The configurations that tuning has chosen, and the file that has them. See docs/tuning.md."""

import functools
import json
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from amd_backend.core.tuning import CHOICES, Configuration
from amd_backend.devices import folders

VARIABLE = "AMD_BACKEND_TUNING_FILE"
FORMAT = 1
_MAX_BYTES = 16 << 20


class Winner(NamedTuple):
    configuration: Configuration
    mebibytes: int
    """Of the arrays that it was timed on."""
    speedup: float


Winners = dict[str, dict[str, Winner]]
"""By the GPU's model, and then by the class of problem."""


class UnusableFileError(Exception):
    """It cannot be read, or is damaged, or is of another version."""


def location() -> Path | None:
    """None if the user has no home, and has named no file."""
    if named := os.environ.get(VARIABLE):
        return Path(os.path.expanduser(named)).absolute()
    return folders.in_user_config("amd_backend/tuning.json")


def of_model(model: str) -> Mapping[str, Winner]:
    return in_force(location()).get(model, {}) if model else {}


@functools.cache
def in_force(path: Path | None) -> Winners:
    """A process reads the file once, so that no other can change its results while it runs."""
    try:
        return read(path) if path else {}
    except UnusableFileError as error:
        logging.getLogger("amd_backend").warning(
            "amd_backend uses its defaults, since %s. See `amd-backend tune`.", error
        )
        return {}


@functools.cache
def warn_of_variant(path: Path | None, variant: str) -> None:
    logging.getLogger("amd_backend").warning(
        "amd_backend ignores the winners with the variant %r, which this version lacks, in %s.",
        variant,
        path,
    )


def read(path: Path) -> Winners:
    """One that is missing has none."""
    try:
        if not path.exists():
            return {}
        if not path.is_file() or path.stat().st_size > _MAX_BYTES:
            raise UnusableFileError(f"{path} is not a file of up to {_MAX_BYTES >> 20} MiB")
        stored = json.loads(path.read_bytes())
        if (version := stored["format"]) != FORMAT:
            raise UnusableFileError(f"the tuning file {path} has format {version!r}, not {FORMAT}")
        return {
            model: {name: _winner(path, entry) for name, entry in classes.items()}
            for model, classes in stored["gpus"].items()
        }
    except OSError as error:
        raise UnusableFileError(f"the tuning file {path} cannot be read: {error}") from error
    except (
        AttributeError,
        LookupError,
        OverflowError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        cause = f"{type(error).__name__}: {error}"
        raise UnusableFileError(f"the tuning file {path} is damaged ({cause})") from error


def _winner(path: Path, entry: Any) -> Winner:
    """Settings are compiled into kernels, so only values that tuning could have chosen will do."""
    settings = entry["settings"]
    for name, value in settings.items():
        if type(value) is not int or value not in CHOICES.get(name, ()):
            raise UnusableFileError(
                f"the tuning file {path} has {name!r} at {value!r}, which this version lacks"
            )
    configuration = Configuration(str(entry["variant"]), settings)
    return Winner(configuration, int(entry["mebibytes"]), float(entry["speedup"]))


def as_text(winners: Winners) -> str:
    gpus = {
        model: {
            name: {
                **each.configuration._asdict(),
                "mebibytes": each.mebibytes,
                "speedup": each.speedup,
            }
            for name, each in classes.items()
        }
        for model, classes in winners.items()
    }
    return json.dumps({"format": FORMAT, "gpus": gpus}, indent=1, sort_keys=True) + "\n"
