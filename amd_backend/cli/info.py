"""Show the devices, versions and kernel caches, and the remedy for whatever is missing."""

import argparse
import os
import platform
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from amd_backend import BackendError, __version__
from amd_backend.core import winners
from amd_backend.devices import discovery, gpu_device, host_device
from amd_backend.devices.cupy_cache import CUPY_CACHE_VARIABLE, cupy_cache_directory
from amd_backend.devices.disk_cache import CACHE_VARIABLE, cache_directory
from amd_backend.devices.errors import NoGpuError
from amd_backend.devices.toolchain import find_compiler

_PACKAGES = ("numpy", "ml_dtypes", "cupy", "hip_python", "cuda_bindings", "torch", "ziglang")
_TITLES = {"cupy": "CuPy", "torch": "PyTorch"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(options: argparse.Namespace) -> int:
    print("\n".join(report()))
    return 0


def versions() -> list[str]:
    python = f"Python {platform.python_version()}, {platform.platform()}"
    return [f"amd-backend {__version__}, {python}", ", ".join(_packages())]


def report() -> Iterator[str]:
    yield from versions()
    for title, lines in (("devices", _devices()), ("caches", _caches()), ("tuning", _tuning())):
        yield f"\n{title}"
        yield from (f"  {line}".replace("\n", "\n    ") for line in lines)


def _devices() -> Iterator[str]:
    runtimes = set()
    for library in discovery.preferred_libraries():
        try:
            for index in range(discovery.count_gpus(library)):
                gpu = gpu_device(index, library)
                runtimes.add(gpu.runtime)
                yield f"{gpu.summary}, {gpu.runtime_version}"
                gpu.check_compiler()
        except NoGpuError as error:
            yield f"GPU through {_TITLES[library]}: none. {error}"
        except BackendError as error:
            yield f"GPU through {_TITLES[library]}: BROKEN. {error}"
    if len(runtimes) > 1:
        yield "The two have different runtimes, so no call can take both tensors and CuPy's arrays."
    try:
        yield f"{host_device().summary}, built by {find_compiler().version}"
    except (BackendError, ValueError) as error:
        yield f"host: unavailable. {error}"


def _packages() -> list[str]:
    installed = {(d.name or "").lower().replace("-", "_"): d for d in metadata.distributions()}
    return [
        f"{distribution.name} {distribution.version}"
        for package in _PACKAGES
        for name, distribution in installed.items()
        if name == package or (package == "cupy" and "cupy" in name.split("_"))
    ]


def _caches() -> Iterator[str]:
    for name, find, variable in (
        ("host kernels, and GPU kernels for tensors", cache_directory, CACHE_VARIABLE),
        ("GPU kernels for CuPy's arrays", cupy_cache_directory, CUPY_CACHE_VARIABLE),
    ):
        try:
            yield f"{name}: {_describe(find(), variable)}"
        except (BackendError, OSError) as error:
            yield f"{name}: unavailable. {error}"


def _tuning() -> Iterator[str]:
    if (path := winners.location()) is None:
        yield f"no file. Set {winners.VARIABLE} to have one."
        return
    try:
        stored = winners.read(path)
    except winners.UnusableFileError as error:
        yield f"NOT USED: {error}"
        return
    yield f"{path}{'' if stored else ', with nothing stored'}"
    yield from (f"{model}: {len(classes)} classes" for model, classes in stored.items())


def _describe(folder: Path | None, variable: str) -> str:
    remedy = f"Set {variable} to keep kernels between processes."
    if folder is None:
        return f"no folder that is safe to use. {remedy}"
    sizes = [path.stat().st_size for path in folder.rglob("*") if path.is_file()]
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    trouble = (
        "" if nearest.is_dir() and os.access(nearest, os.W_OK) else f", not writable. {remedy}"
    )
    return f"{folder}, {len(sizes)} files, {sum(sizes) / 1e6:.1f} MB{trouble}"
