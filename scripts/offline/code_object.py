"""What an AMD code object says of its kernels, and whether that is what a plan needs."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgpack
from elftools.elf.elffile import ELFFile

from amd_backend.core.executor import Executor
from amd_backend.core.operands import VECTOR_BYTES
from amd_backend.devices import Target
from offline.toolchains import run_llvm

_NT_AMDGPU_METADATA = 32
# In a kernel descriptor: the offset of COMPUTE_PGM_RSRC1, and the place of its f32 denormal mode.
_RSRC1_OFFSET, _DENORMAL_SHIFT, _KEEP_DENORMALS = 48, 16, 3
_SIMDS = 4  # that share a compute unit's LDS, or on Radeon a workgroup processor's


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
    wide_loads: int
    """16-byte global loads in the code."""
    wide_stores: int

    def waves_per_simd(self, target: Target) -> int:
        """As many as the registers and the LDS allow."""
        cdna = self.wave_size == 64
        most, registers, granule = (8, 512, 8) if cdna else (16, 1536, 24)
        by_registers = registers // (-(-self.vector_registers // granule) * granule)
        blocks = target.lds_bytes * (1 if cdna else 2) // max(self.lds_bytes, 1)
        return min(most, by_registers, max(1, blocks * self.threads // self.wave_size // _SIMDS))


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
                wide_loads=len(re.findall(r"global_load_(dwordx4|b128)", code[entry[".name"]])),
                wide_stores=len(re.findall(r"global_store_(dwordx4|b128)", code[entry[".name"]])),
            )
            for entry in msgpack.unpackb(note["n_descdata"])["amdhsa.kernels"]
        }


def _denormal_mode(elf: Any, descriptor: str) -> int:
    (symbol,) = elf.get_section_by_name(".dynsym").get_symbol_by_name(descriptor)
    section = elf.get_section(symbol["st_shndx"])
    start = symbol["st_value"] - section["sh_addr"] + _RSRC1_OFFSET
    return int.from_bytes(section.data()[start : start + 4], "little") >> _DENORMAL_SHIFT & 3


def launched(executor: Executor, kernels: dict[str, Kernel]) -> list[Kernel]:
    return [kernels[name] for name, _ in executor._choice.plan.grid(executor._device.target)]


def faults(executor: Executor, kernels: dict[str, Kernel]) -> Iterator[str]:
    """Whatever in the code of an executor's launches falls short of its plan."""
    plan, target, ports = executor._choice.plan, executor._device.target, executor._ports
    wide = {
        view.place.array
        for view in plan.views
        if view.access == "VECTOR" and view.alignment == VECTOR_BYTES
    }
    # The launches that finish partial results touch no large array. The last of the others writes.
    passes = [k for k in launched(executor, kernels) if not k.name.startswith("finish")]
    for kernel in launched(executor, kernels):
        checks = {
            f"has wave size {kernel.wave_size}": kernel.wave_size != target.wave_size,
            f"is bounded to {kernel.threads} threads": kernel.threads != plan.threads,
            f"spills {kernel.spills} registers": kernel.spills > 0,
            f"uses {kernel.scratch_bytes} bytes of scratch memory": kernel.scratch_bytes > 0,
            f"uses {kernel.lds_bytes} bytes of LDS": kernel.lds_bytes > target.lds_bytes,
            "flushes denormals": not kernel.keeps_denormals,
            "has no 16-byte load": kernel in passes
            and next(iter(ports.layouts)) in wide
            and not kernel.wide_loads,
            "has no 16-byte store": kernel is passes[-1]
            and ports.main_result in wide
            and not kernel.wide_stores,
        }
        yield from (f"{kernel.name} {fault}" for fault, found in checks.items() if found)
