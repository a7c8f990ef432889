"""Builds stand-ins for the ROCm libraries that the CuPy wheel links against.

Every function is a jump through a pointer, NAME_target, which runtime.py sets.
"""

import collections
import subprocess

from elftools.elf.elffile import ELFFile

from amd_backend.devices.toolchain import find_compiler
from tests.portability.standin.runtime import FUNCTIONS, RUNTIME

_PREFIXES = ("hip", "__hip", "roc", "nccl")
# CuPy asks hipcc for its include folders, even when it compiles with hipRTC.
_HIPCC = """#!/bin/sh
printf '#include <...> search starts here:\\n /nowhere\\nEnd of search list.\\n' >&2
"""


def build(cupy_home, folder):
    """Makes `folder` a ROCm root."""
    libraries, versions = _needs(cupy_home)
    versions = dict.fromkeys(FUNCTIONS) | versions  # some are looked up, not linked
    for name in ("lib", "bin"):
        (folder / name).mkdir()
    (folder / "bin/hipcc").write_text(_HIPCC)
    (folder / "bin/hipcc").chmod(0o755)
    (folder / "functions").write_text("\n".join(versions))

    nodes = collections.defaultdict(str)
    for function, version in versions.items():
        nodes[version] += f"{function}; "
    nodes.pop(None)
    (folder / "versions").write_text("".join(f"{v} {{ {names}}};\n" for v, names in nodes.items()))
    (folder / "jumps.s").write_text("".join(map(_jump, versions)) + _BEFORE_INSTALLATION)

    def link(name, *inputs):
        options = f"-Wl,-soname,{name},--version-script=versions,--undefined-version,--no-as-needed"
        command = [*find_compiler().command, "-shared", "-nostdlib", options, "-o", f"lib/{name}"]
        subprocess.run([*command, *inputs], cwd=folder, check=True, capture_output=True)

    # The runtime has all the functions. The others are empty, and lead the loader to it.
    link(RUNTIME, "jumps.s")
    (folder / "lib/libamdhip64.so").symlink_to(RUNTIME)
    for name in libraries - {RUNTIME} | {"libhiprtc.so", "libhiprtc.so.7"}:
        link(name, f"lib/{RUNTIME}")


def _jump(name):
    return f"""
.text
.globl {name}
.type {name}, @function
{name}: jmp *.L{name}(%rip)
.data
.globl {name}_target
{name}_target: .L{name}: .quad succeed
"""


_BEFORE_INSTALLATION = """
.text
succeed: xorl %eax, %eax
ret
.section .note.GNU-stack, "", @progbits
"""


def _needs(cupy_home):
    """The ROCm libraries that the wheel needs, and the version of each function from them."""
    libraries, versions = set(), {}
    for path in cupy_home.rglob("*.so"):
        with path.open("rb") as file:
            elf = ELFFile(file)
            needed = {
                tag.needed for tag in elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")
            }
            libraries |= {
                name for name in needed if name.startswith(("libhip", "libroc", "librccl"))
            }
            versions |= _imported_functions(elf)
    return libraries, versions


def _imported_functions(elf):
    requirements = elf.get_section_by_name(".gnu.version_r")
    indices = elf.get_section_by_name(".gnu.version")
    for number, symbol in enumerate(elf.get_section_by_name(".dynsym").iter_symbols()):
        if symbol["st_shndx"] == "SHN_UNDEF" and symbol.name.startswith(_PREFIXES):
            found = requirements.get_version(indices.get_symbol(number)["ndx"])
            yield symbol.name, found[1].name if found else None
