"""Builds the shared libraries that stand in for parts of ROCm."""

import collections
import subprocess

from elftools.elf.elffile import ELFFile

from amd_backend.devices.toolchain import find_compiler

RUNTIME = "libamdhip64.so.7"
_LIBRARIES, _FUNCTIONS = ("libhip", "libroc", "librccl"), ("hip", "__hip", "roc", "nccl")


def link(path, *inputs, soname=None):
    options = f"-Wl,-soname,{soname or path.name},--undefined-version,--no-as-needed,-znoexecstack"
    command = [*find_compiler().command, "-shared", "-nostdlib", options, "-o", path, *inputs]
    subprocess.run(command, cwd=path.parent, check=True, capture_output=True)


def link_jumps(path, versions, soname=None):
    """Each function returns 0, or once NAME_target is set jumps there. It may have a version."""
    nodes = collections.defaultdict(str)
    for function, version in versions.items():
        nodes[version] += f"{function}; "
    script = "".join(f"{v} {{ {names}}};\n" for v, names in nodes.items() if v)
    path.with_name("versions").write_text(script or "{};")
    path.with_name("jumps.s").write_text("".join(map(_jump, versions)) + _SUCCEED)
    link(path, "jumps.s", "-Wl,--version-script=versions", soname=soname)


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


_SUCCEED = """
.text
succeed: xorl %eax, %eax
ret
.section .note.GNU-stack, "", @progbits
"""


def needs(package):
    """The ROCm libraries that a package links to, and the version of each function from them."""
    libraries, versions = set(), {}
    for path in package.rglob("*.so"):
        with path.open("rb") as file:
            elf = ELFFile(file)
            tags = elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")
            libraries |= {tag.needed for tag in tags if tag.needed.startswith(_LIBRARIES)}
            versions |= _imported_functions(elf)
    return libraries, versions


def defined_in(*paths):
    names = set()
    for path in paths:
        with path.open("rb") as file:
            symbols = ELFFile(file).get_section_by_name(".dynsym").iter_symbols()
            names |= {symbol.name for symbol in symbols if symbol["st_shndx"] != "SHN_UNDEF"}
    return names


def _imported_functions(elf):
    requirements = elf.get_section_by_name(".gnu.version_r")
    indices = elf.get_section_by_name(".gnu.version")
    for number, symbol in enumerate(elf.get_section_by_name(".dynsym").iter_symbols()):
        if symbol["st_shndx"] == "SHN_UNDEF" and symbol.name.startswith(_FUNCTIONS):
            found = requirements.get_version(indices.get_symbol(number)["ndx"])
            yield symbol.name, found[1].name if found else None
