"""Finds the host's C++ compiler and builds shared libraries with it."""

import functools
import importlib.util
import os
import platform
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from amd_backend.devices.disk_cache import cached_file
from amd_backend.devices.errors import BackendError
from amd_backend.devices.folders import in_user_cache, is_writable, temporary_cache
from amd_backend.devices.locks import delaying_forks

_FLAGS = (
    "-std=c++17",
    "-O1",  # compiling costs more than running, at the sizes that the host is for
    "-ffp-contract=off",
    "-fno-strict-aliasing",
    "-fno-exceptions",
    "-fno-rtti",
    "-fvisibility=hidden",
    "-fPIC",
    "-shared",
)
# For GCC on Linux: without its slowest passes, and the libraries that no kernel needs.
_SHORTCUTS = (
    *("-fno-tree-pta", "-fno-tree-dominator-opts", "-fno-tree-loop-optimize", "-fno-ipa-modref"),
    *("-pipe", "-nostdlib", "-lm", "-lgcc"),
)
_PROBE = "_Float16 halve(_Float16 x) { return x / 2; }"
_ZIG_CACHE_VARIABLE = "ZIG_GLOBAL_CACHE_DIR"
NO_COMPILER_REMEDY = (
    "Install g++ 12 or clang++ 15 or later, name one in CXX, "
    'or install this package with its "compiler" extra.'
)


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    version: str
    flags: tuple[str, ...] = _FLAGS

    def build(self, text: str, flags: Sequence[str] = ()) -> Path:
        """The path of a shared library of this C++, from the cache where possible."""
        flags = (*self.flags, *flags)

        def make(library: Path) -> None:
            source = library.with_suffix(".cpp")
            source.write_text(text, encoding="utf-8")
            self._run(str(source), *flags, "-o", str(library))

        key = repr((self.version, self.command[1:], platform.machine(), flags, text))
        return cached_file(key, ".so", make)

    def _run(self, *arguments: str) -> str:
        command = [*self.command, *arguments]
        try:
            status, output, errors = _run_process(command, self._environment())
        except OSError as error:
            raise CompilerError(f"cannot run {shlex.join(self.command)}: {error}") from error
        if status:
            raise CompilerError(f"{shlex.join(command)} failed:\n{errors}")
        return output

    def _environment(self) -> dict[str, str]:
        """Zig has a cache of its own, and does not start without one."""
        environment = dict(os.environ)
        if "ziglang" in self.command and _ZIG_CACHE_VARIABLE not in environment:
            folder = in_user_cache("zig")
            folder = folder if is_writable(folder) else temporary_cache(_ZIG_CACHE_VARIABLE)
            environment[_ZIG_CACHE_VARIABLE] = str(folder)
        return environment


def _run_process(command: list[str], environment: dict[str, str]) -> tuple[int, str, str]:
    """Its status, output and errors. They go to files: a forked child would keep pipes open."""
    with _nameless_file() as output, _nameless_file() as errors:
        with delaying_forks:
            process = subprocess.Popen(command, stdout=output, stderr=errors, env=environment)
        try:
            process.wait()
        finally:
            process.kill()  # if the wait was interrupted
            process.wait()
        output.seek(0)
        errors.seek(0)
        printed, log = (file.read().decode(errors="replace") for file in (output, errors))
    return process.returncode, printed, log


def _nameless_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):  # a container may have no folder that can be written
        return open(os.memfd_create("compiler"), "w+b")
    with delaying_forks:
        return tempfile.TemporaryFile()


class CompilerError(BackendError):
    """The compiler could not be run, or refused its input."""


def find_compiler() -> Compiler:
    """The compiler named in CXX, or else the first on this machine that can build the kernels."""
    return _find_compiler(os.environ.get("CXX", ""))


@functools.cache
def _find_compiler(chosen: str) -> Compiler:
    failures = []
    for command in [tuple(shlex.split(chosen))] if chosen.strip() else _candidates():
        try:
            version, _, notice = Compiler(command, "")._run("--version").partition("\n")
            is_gcc = sys.platform == "linux" and "Free Software Foundation" in notice
            compiler = Compiler(command, version, _FLAGS + _SHORTCUTS if is_gcc else _FLAGS)
            compiler.build(_PROBE)
        except CompilerError as error:
            failures.append(str(error))
        else:
            return compiler
    log = "\n".join(failures)
    raise BackendError(f"the host device has no usable C++ compiler. {NO_COMPILER_REMEDY}\n{log}")


def _candidates() -> Iterator[tuple[str, ...]]:
    yield from (("c++",), ("g++",), ("clang++",))
    if importlib.util.find_spec("ziglang"):
        # Its C driver, because the C++ one would first spend minutes building a standard library.
        yield (sys.executable, "-m", "ziglang", "cc")
