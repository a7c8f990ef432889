"""What an AMD code object says of its kernels."""

import functools
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgpack
from elftools.elf.elffile import ELFFile

from amd_backend.devices import Target
from tools.offline.machine_code import Code
from tools.offline.toolchains import run_llvm

_NT_AMDGPU_METADATA = 32
# In a kernel descriptor: the offset of COMPUTE_PGM_RSRC1, and the place of its f32 denormal mode.
_RSRC1_OFFSET, _DENORMAL_SHIFT, _KEEP_DENORMALS = 48, 16, 3
_SIMDS = 4  # that share a compute unit's LDS, or on Radeon a workgroup processor's
_GRANULES = 64  # in which a SIMD deals out its registers: 8, 16 or 24 at a time


@dataclass(frozen=True)
class Kernel:
    name: str
    wave_size: int
    threads: int
    vector_registers: int
    scalar_registers: int
    spills: int
    """Vector registers spilled to memory, and scalar registers spilled to vector ones."""
    scratch_bytes: int
    lds_bytes: int
    keeps_denormals: bool
    code: Code = field(repr=False)

    def resident_blocks(self, target: Target) -> float:
        """For each compute unit. Two of a Radeon's share their blocks, so it may end in a half."""
        units = _units_together(target)
        by_registers = self._waves_by_registers(target) * _SIMDS * self.wave_size // self.threads
        return min(by_registers, target.lds_bytes * units // max(self.lds_bytes, 1)) / units

    def waves_per_simd(self, target: Target) -> int:
        """As many as the registers and the LDS allow."""
        blocks = target.lds_bytes * _units_together(target) // max(self.lds_bytes, 1)
        by_lds = max(1, blocks * self.threads // self.wave_size // _SIMDS)
        return min(self._waves_by_registers(target), by_lds)

    def _waves_by_registers(self, target: Target) -> int:
        registers = target.registers * _units_together(target) // _SIMDS // target.wave_size
        granule = registers // _GRANULES
        most = 8 if target.wave_size == 64 else 16
        return min(most, registers // (-(-self.vector_registers // granule) * granule))


def _units_together(target: Target) -> int:
    """A Radeon's compute units come in pairs: workgroup processors."""
    return 1 if target.wave_size == 64 else 2


def read_kernels(path: Path, prefix: str = "") -> dict[str, Kernel]:
    """Those whose names have this prefix, by the rest of their names."""
    kernels = (k for name, k in _all_kernels(path).items() if name.startswith(prefix))
    return {k.name: k for k in (replace(k, name=k.name.removeprefix(prefix)) for k in kernels)}


@functools.cache
def _all_kernels(path: Path) -> dict[str, Kernel]:
    listing = run_llvm("llvm-objdump", "--disassemble", "--no-show-raw-insn", path)
    _, *pieces = re.split(r"^[0-9a-f]+ <(\w+)>:$", listing, flags=re.MULTILINE)
    code = dict(zip(pieces[::2], pieces[1::2], strict=True))
    with path.open("rb") as file:
        elf: Any = ELFFile(file)
        notes = elf.get_section_by_name(".note").iter_notes()
        note = next(note for note in notes if note["n_type"] == _NT_AMDGPU_METADATA)
        return {
            entry[".name"]: Kernel(
                name=entry[".name"],
                wave_size=entry[".wavefront_size"],
                threads=entry[".max_flat_workgroup_size"],
                vector_registers=entry[".vgpr_count"],
                scalar_registers=entry[".sgpr_count"],
                spills=entry[".vgpr_spill_count"] + entry[".sgpr_spill_count"],
                scratch_bytes=entry[".private_segment_fixed_size"],
                lds_bytes=entry[".group_segment_fixed_size"],
                keeps_denormals=_denormal_mode(elf, entry[".symbol"]) == _KEEP_DENORMALS,
                code=Code.parse(code[entry[".name"]]),
            )
            for entry in msgpack.unpackb(note["n_descdata"])["amdhsa.kernels"]
        }


def _denormal_mode(elf: Any, descriptor: str) -> int:
    (symbol,) = elf.get_section_by_name(".dynsym").get_symbol_by_name(descriptor)
    section = elf.get_section(symbol["st_shndx"])
    start = symbol["st_value"] - section["sh_addr"] + _RSRC1_OFFSET
    return int.from_bytes(section.data()[start : start + 4], "little") >> _DENORMAL_SHIFT & 3
