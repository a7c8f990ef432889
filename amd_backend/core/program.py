"""Program: a plan turned into kernel source and the bytes of its `struct Args`.

The kernel file declares the struct, and its fields take the plan's arguments by name. All of a
plan's launches get the same bytes, so a call packs them once.
"""

import struct
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from amd_backend.core.axes import Digits
from amd_backend.core.operands import Divisor, Place, View
from amd_backend.core.plan import Plan
from amd_backend.devices import Device, Target
from amd_backend.devices.source import Source, struct_fields

MAX_ARGUMENT_BYTES = 4096


class _Encoded(NamedTuple):
    data: bytes
    alignment: int
    holes: tuple[tuple[int, Place], ...] = ()
    """The offsets at which addresses go."""


def _concatenate(members: list[_Encoded]) -> _Encoded:
    data, holes = bytearray(), []
    for member in members:
        data += bytes(-len(data) % member.alignment)
        holes += [(len(data) + offset, place) for offset, place in member.holes]
        data += member.data
    alignment = max(member.alignment for member in members)
    return _Encoded(bytes(data) + bytes(-len(data) % alignment), alignment, tuple(holes))


class _Encoder:
    """Lays out values as a C++ compiler would, leaving holes for the addresses."""

    def __init__(self, plan: Plan, misaligned: Collection[Place]) -> None:
        self._plan = plan
        self._misaligned = misaligned
        self.index_bits = plan.index_bits
        self._scalars = {"Index": np.dtype(f"i{self.index_bits // 8}"), "Real": plan.real.numpy}
        self.aliases: dict[str, str] = {}

    def encode(self, ctype: str, value: Any) -> _Encoded:
        if isinstance(value, Place):
            return _Encoded(bytes(8), 8, ((0, value),))
        if isinstance(value, View):
            return self._view(ctype, value)
        if isinstance(value, Divisor):
            return _concatenate([self.encode("Index", n) for n in value.fields(self.index_bits)])
        if ctype in self._scalars:
            scalar = self._scalars[ctype]
            return _Encoded(scalar.type(value).tobytes(), scalar.itemsize)
        if value is None:
            self.aliases[ctype] = "Absent"
            return _Encoded(bytes(1), 1)
        base, fields = struct_fields(self._plan.file, ctype)
        members = [self.encode(base, value)] if base else []
        return _concatenate(members + [self.encode(kind, value.get(name)) for kind, name in fields])

    def _view(self, ctype: str, view: View) -> _Encoded:
        access = view.access
        if access == "VECTOR" and view.pack > 1 and view.place in self._misaligned:
            access = "SCATTERED"
        unit_stride = str(view.inner[0].stride == 1).lower()
        maps = f"Map<{len(view.outer)}, false>, Map<{len(view.inner)}, {unit_stride}>"
        self.aliases[ctype] = f"View<{view.element}, {access}, {maps}>"
        pointer = self.encode("void*", view.place)
        return _concatenate([pointer, self._map(view.outer), self._map(view.inner)])

    def _map(self, digits: Digits) -> _Encoded:
        pieces = [
            (self.encode("Index", d.stride), self.encode("", Divisor(d.extent))) for d in digits
        ]
        return _concatenate([piece for pair in pieces for piece in pair])


class Program:
    """`misaligned` lists the places whose addresses do not allow vector access."""

    def __init__(self, plan: Plan, target: Target, misaligned: Collection[Place] = ()) -> None:
        encoder = _Encoder(plan, misaligned)
        encoded = encoder.encode("Args", plan.arguments)
        if len(encoded.data) > MAX_ARGUMENT_BYTES:
            raise ValueError(
                f"the operands need {len(encoded.data)} bytes to describe, and a launch carries "
                f"{MAX_ARGUMENT_BYTES}: use fewer of them, or simpler strides"
            )
        aliases = {"Real": plan.real.name, "Index": f"s{encoder.index_bits}", **encoder.aliases}
        constants = {"THREADS": plan.threads, **plan.constants}
        lines = [f"using {name} = {ctype};" for name, ctype in aliases.items()]
        lines += [_constant(name, value) for name, value in constants.items()]
        checks = (
            f'static_assert(WAVE == {target.wave_size}, "planned for another wave size");\n'
            f'static_assert(sizeof(Args) == {len(encoded.data)}, "Args is laid out otherwise");'
        )
        self.source = Source(plan.file, "\n".join(lines), checks)
        self._plan = plan
        self._launches: list[Any] | None = None

        # The arguments are constant bytes and addresses by turns.
        starts = [0, *(offset + 8 for offset, _ in encoded.holes)]
        ends = [*(offset for offset, _ in encoded.holes), len(encoded.data)]
        chunks = [encoded.data[start:end] for start, end in zip(starts, ends, strict=True)]
        self._pack = struct.Struct("=" + "Q".join(f"{len(chunk)}s" for chunk in chunks)).pack
        self._values: list[Any] = [0] * (2 * len(chunks) - 1)
        self._values[::2] = chunks
        self._places = [place for _, place in encoded.holes]

    def run(self, device: Device, addresses: Mapping[str, int], stream: int | None) -> None:
        """Compiles on first use, and queues the work."""
        plan = self._plan
        if self._launches is None:
            self._launches = [
                device.prepare(self.source, kernel, blocks, plan.threads)
                for kernel, blocks in plan.grid(device.target)
            ]
        values = self._values.copy()
        values[1::2] = [addresses[array] + offset for array, offset in self._places]
        device.submit(
            plan.scratch.fills, addresses["scratch"], self._launches, self._pack(*values), stream
        )


def _constant(name: str, value: int) -> str:
    if isinstance(value, bool):
        return f"constexpr bool {name} = {str(value).lower()};"
    return f"constexpr int {name} = {value:d};"
