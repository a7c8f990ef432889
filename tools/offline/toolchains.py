"""The compilers that scripts/install-toolchains installs."""

import os
import re
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from amd_backend import BackendError
from amd_backend.devices.disk_cache import cached_file
from amd_backend.devices.source import COMPILER_OPTIONS, CUPY_OPTIONS

_HERE = Path(__file__).resolve().parent
HOME = Path(os.environ.get("AMD_BACKEND_TOOLCHAINS") or _HERE.parents[1] / ".toolchains")
_LLVM = HOME / "clang-22/usr/lib/llvm-22"

_HIP_OPTIONS = (*COMPILER_OPTIONS["rocm"], *CUPY_OPTIONS["rocm"])
_CUDA_OPTIONS = (*COMPILER_OPTIONS["cuda"], *CUPY_OPTIONS["cuda"])
_TEXTS_IN_A_MODULE = 16


def absent(*parts: str) -> list[str]:
    """Those of these parts that are not installed."""
    return [part for part in parts if not (HOME / f"{part}.installed").exists()]


class Compiled(NamedTuple):
    path: Path
    prefix: str = ""
    """What the names of a text's kernels start with, in a code object that it shares."""


@dataclass(frozen=True)
class Toolchain:
    name: str
    architectures: tuple[str, ...]
    parts: tuple[str, ...]
    options: tuple[str, ...]
    run: Callable[[Path, Path, str, Sequence[str]], None]

    def compile(self, text: str, architecture: str) -> Path:
        """The path of the code object, from the cache where possible."""

        def make(output: Path) -> None:
            source = output.with_suffix(".hip")
            source.write_text(text, encoding="utf-8")
            self.run(source, output, architecture, self.options)

        versions = [(HOME / f"{part}.installed").read_text() for part in self.parts]
        return cached_file(repr((versions, architecture, self.options, text)), ".elf", make)

    def compile_all(self, texts: Iterable[str], architecture: str) -> dict[str, Compiled]:
        """Several to a module, because a compiler takes longer to start than to build one."""
        waiting = list(dict.fromkeys(texts))
        compiled: dict[str, Compiled] = {}
        for start in range(0, len(waiting), _TEXTS_IN_A_MODULE):
            batch = {f"m{i}_": t for i, t in enumerate(waiting[start : start + _TEXTS_IN_A_MODULE])}
            try:
                path = self.compile("".join(map(_enclosed, batch, batch.values())), architecture)
                compiled |= {text: Compiled(path, prefix) for prefix, text in batch.items()}
            except BackendError as error:
                compiled |= {t: Compiled(self.compile(t, architecture)) for t in batch.values()}
                warnings.warn(f"these kernels build only one at a time: {error}", stacklevel=2)
        return compiled


def _enclosed(prefix: str, text: str) -> str:
    """The text in a namespace. A leading `::` names that, but in math.h the compiler's own."""
    text = re.sub(r"^KERNEL ", f"KERNEL {prefix}", text, flags=re.MULTILINE)
    scopes = r"(^namespace math \{.*?^\}  // namespace)|(?<![\w>)])::"
    text = re.sub(scopes, lambda found: found[1] or f"{prefix}::", text, flags=re.M | re.S)
    return f"namespace {prefix} {{\n{text}}}\n"


def _run(*command: object, **variables: object) -> str:
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    words = [str(word) for word in command]
    result = subprocess.run(words, env=environment, capture_output=True, text=True)
    if result.returncode:
        raise BackendError(f"{' '.join(words)} ended with {result.returncode}:\n{result.stderr}")
    return result.stdout


def run_llvm(tool: str, *arguments: object) -> str:
    libraries = f"{HOME}/clang-22/usr/lib/x86_64-linux-gnu:{_LLVM}/lib"
    return _run(_LLVM / "bin" / tool, *arguments, LD_LIBRARY_PATH=libraries)


def _hiprtc(source: Path, output: Path, architecture: str, options: Sequence[str]) -> None:
    rocm = HOME / "rocm-6.3"
    command = (_HERE / "run_hiprtc.py", source, output, f"--offload-arch={architecture}", *options)
    paths = {"ROCM_PATH": rocm, "LD_LIBRARY_PATH": rocm / "lib"}
    _run(sys.executable, "-S", *command, PYTHONPATH=HOME / "hip-python-6.3", **paths)


def _clang(source: Path, output: Path, architecture: str, options: Sequence[str]) -> None:
    """As hipRTC 7 would drive its own clang: with its header, and no other."""
    bitcode = next((HOME / "device-libs").rglob("ocml.bc")).parent
    run_llvm(
        "clang",
        *("-x", "hip", "--offload-device-only", "--no-gpu-bundle-output", "-nogpuinc", "-w"),
        *(f"--offload-arch={architecture}", f"--rocm-device-lib-path={bitcode}", "-D__HIPCC_RTC__"),
        *("-include", HOME / "hiprtc-7-header/hiprtc_runtime.h", *options, source, "-o", output),
    )


def _nvrtc(source: Path, output: Path, architecture: str, options: Sequence[str]) -> None:
    command = (_HERE / "run_nvrtc.py", source, output, f"-arch={architecture}", *options)
    _run(sys.executable, "-S", *command, LD_LIBRARY_PATH=HOME / "nvrtc/nvidia/cu13/lib")


HIPRTC = Toolchain(
    "hiprtc-6.3",
    ("gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1151", "gfx1201"),
    ("rocm-6.3", "hip-python-6.3"),
    _HIP_OPTIONS,
    _hiprtc,
)
CLANG = Toolchain(
    "clang-22",
    ("gfx942", "gfx950", "gfx1201"),
    ("clang-22", "device-libs", "hiprtc-7-header"),
    _HIP_OPTIONS,
    _clang,
)
NVRTC = Toolchain("nvrtc-13", ("sm_90",), ("nvrtc",), _CUDA_OPTIONS, _nvrtc)

AMD_BUILDS = [(chain, name) for chain in (HIPRTC, CLANG) for name in chain.architectures]
ALL_BUILDS = [*AMD_BUILDS, (NVRTC, "sm_90")]
