"""Turns the files under hip_kernels/ into single texts that a compiler can take."""

import functools
import re
from dataclasses import dataclass, replace
from pathlib import Path

KERNEL_ROOT = Path(__file__).resolve().parents[2] / "hip_kernels"

COMPILER_OPTIONS = {
    # CuPy asks for denormals to be flushed, and conversions must keep them.
    "rocm": ("-std=c++17", "-O3", "-fdenormal-fp-math=ieee"),
    "cuda": ("--std=c++17",),
}

# CuPy adds these. Whoever compiles without it adds them too, so that the machine code is the same.
CUPY_OPTIONS = {
    "rocm": ("-fcuda-flush-denormals-to-zero",),
    "cuda": ("-ftz=true", "--device-as-default-execution-space"),
}

_INCLUDE = re.compile(r'#include "(.+)"')
_PLAN_HEADER = "common/plan.h"


@dataclass(frozen=True)
class Source:
    """A kernel file, with the constants that specialize it: the unit of compilation."""

    file: str
    constants: str
    """C++ that goes before the file."""
    checks: str = ""
    """C++ that goes after it."""

    @property
    def text(self) -> str:
        header, body = _halves(self.file)
        return f'{header}#line 1 "plan"\n{self.constants}\n{body}\n{self.checks}\n'

    def for_any_wave(self) -> "Source | None":
        """This without its check of the wave size, if nothing else in it depends on that."""
        if "WAVE" in self.constants or "WAVE" in _halves(self.file)[1]:
            return None
        return replace(self, checks=re.sub(r".*WAVE.*", "", self.checks))


def expand(file: str, seen: set[str] | None = None) -> str:
    """The file with our own headers inlined, each once, so that cache keys cover them."""
    seen = set() if seen is None else seen
    if file in seen:
        return ""
    seen.add(file)
    pieces = [f'#line 1 "{file}"\n']
    lines = (KERNEL_ROOT / file).read_text(encoding="utf-8").splitlines()
    for number, line in enumerate(lines, start=1):
        if include := _INCLUDE.fullmatch(line):
            pieces.append(f'{expand(include[1], seen)}#line {number + 1} "{file}"\n')
        else:
            pieces.append("\n" if line == "#pragma once" else f"{line}\n")
    return "".join(pieces)


def kernel_names(text: str) -> list[str]:
    return re.findall(r"^KERNEL (\w+)\(", text, re.MULTILINE)


@functools.cache
def struct_fields(file: str, struct: str) -> tuple[str | None, tuple[tuple[str, str], ...]]:
    """A struct's base, and the (type, name) of the data members that open its definition."""
    definition = re.search(rf"^struct {struct}(?: : (\w+))? {{\n", body := _halves(file)[1], re.M)
    if definition is None:
        raise LookupError(f"{file} has no struct {struct}")
    fields = []
    for line in body[definition.end() :].splitlines():
        field = re.fullmatch(r"  (\w+\*?) (\w+);\s*(//.*)?", line)
        if field is None:
            break
        fields.append((field[1], field[2]))
    return definition[1], tuple(fields)


@functools.cache
def _halves(file: str) -> tuple[str, str]:
    seen: set[str] = set()
    return expand(_PLAN_HEADER, seen), expand(file, seen)
