"""hipRTC and NVRTC, by ctypes, with their results in our disk cache."""

import ctypes
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

from amd_backend.devices import shared_objects
from amd_backend.devices.disk_cache import cached_file
from amd_backend.devices.driver import Driver
from amd_backend.devices.errors import BackendError
from amd_backend.devices.source import COMPILER_OPTIONS, CUPY_OPTIONS


class _Dialect(NamedTuple):
    prefix: str
    target_option: str
    binary: str


_DIALECTS = {
    "rocm": _Dialect("hiprtc", "--offload-arch", "Code"),
    "cuda": _Dialect("nvrtc", "--gpu-architecture", "CUBIN"),
}


class RuntimeCompiler:
    def __init__(self, driver: Driver, candidates: list[str | Path]) -> None:
        """It is the first of these libraries that loads."""
        self._dialect = _DIALECTS[driver.kind]
        self._options = (*COMPILER_OPTIONS[driver.kind], *CUPY_OPTIONS[driver.kind])
        symbol = f"{self._dialect.prefix}CompileProgram"
        if (library := shared_objects.find(symbol, candidates, load=True)) is None:
            tried = ", ".join(map(str, candidates)) or f"the folder {driver.file.parent}"
            raise BackendError(f"no {self._dialect.prefix} library loads from {tried}")
        self._library, file = library, shared_objects.file_of(library, symbol)
        self._call("Version", byref(major := c_int()), byref(minor := c_int()))
        # hipRTC's own version number never changes, but it comes with its runtime.
        self._identity = major.value, minor.value, driver.version, file.stat().st_size

    def compile(self, text: str, target: str) -> bytes:
        """The code object. On failure, the BackendError has the log."""
        options = (f"{self._dialect.target_option}={target}", *self._options)

        def make(path: Path) -> None:
            path.write_bytes(self._build(text, options))

        return cached_file(repr((self._identity, options, text)), ".bin", make).read_bytes()

    def _build(self, text: str, options: tuple[str, ...]) -> bytes:
        program, words = c_void_p(), (c_char_p * len(options))(*map(str.encode, options))
        self._call("CreateProgram", byref(program), text.encode(), b"kernel", 0, None, None)
        try:
            try:
                self._call("CompileProgram", program, len(words), words)
            except BackendError as error:
                log = self._fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
                raise BackendError(f"{error}\n{log}") from None
            return self._fetch(program, self._dialect.binary)
        finally:
            self._call("DestroyProgram", byref(program))

    def _fetch(self, program: c_void_p, what: str) -> bytes:
        self._call(f"Get{what}Size", program, byref(size := c_size_t()))
        self._call(f"Get{what}", program, data := ctypes.create_string_buffer(size.value + 1))
        return data.raw[: size.value]

    def _call(self, function: str, *arguments: Any) -> None:
        prefix = self._dialect.prefix
        if status := self._library[prefix + function](*arguments):
            describe = self._library[f"{prefix}GetErrorString"]
            describe.restype = c_char_p
            raise BackendError(f"{prefix}{function} gave {describe(status).decode()}")
