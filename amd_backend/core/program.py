"""Program: a plan turned into kernel source and the bytes of its `struct Args`.

The kernel file declares the struct, and its fields take the plan's arguments by name. All of a
plan's launches get the same bytes, so a call packs them once.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from amd_backend.core.axes import IndexMap
from amd_backend.core.dtypes import BOOL, S64, integer_range
from amd_backend.core.layout import Digit, Digits
from amd_backend.core.operands import Divisor, Instance, Place, View
from amd_backend.core.plan import Launch, Plan
from amd_backend.devices import Device, Target
from amd_backend.devices.device import Queue, Work
from amd_backend.devices.source import Source, struct_fields

MAX_ARGUMENT_BYTES = 4096


class _Encoded(NamedTuple):
    data: bytes
    alignment: int
    holes: tuple[tuple[int, Place], ...] = ()
    """The offsets at which addresses go."""


_EMPTY = _Encoded(bytes(1), 1)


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

    def field(self, ctype: str, value: Any) -> _Encoded:
        """A field that the kernel file declares. For an operand, `ctype` becomes an alias."""
        if isinstance(value, Place):
            return _Encoded(bytes(8), 8, ((0, value),))
        if ctype == "Divisor" or isinstance(value, Divisor):
            numbers = (value or Divisor(0)).fields(self.index_bits)
            return _concatenate([self.field("Index", n) for n in numbers])
        if ctype in self._scalars:
            if ctype == "Real" and self._plan.real == S64 and value:  # clip's bounds are infinite
                low, high = integer_range(S64)
                value = min(max(value, low), high)
            number = self._scalars[ctype].type(0 if value is None else value)
            return _Encoded(number.tobytes(), number.itemsize)
        if isinstance(value, Mapping):
            return self._struct(ctype, value)
        self.aliases[ctype], encoded = self._typed(value)
        return encoded

    def _struct(self, ctype: str, values: Mapping[str, Any]) -> _Encoded:
        """With no values at all, it is one that the kernels do not use."""
        base, fields = struct_fields(self._plan.file, ctype)
        for kind, name in fields:
            if values and values.get(name) is None and kind in ("Divisor", *self._scalars):
                raise LookupError(f"the plan for {self._plan.file} leaves out {ctype}::{name}")
        # One level only: a base that has a base would lend out its tail padding.
        members = [self.field(base, values)] if base else []
        return _concatenate(members + [self.field(kind, values.get(name)) for kind, name in fields])

    def _typed(self, value: View | IndexMap | Instance | None) -> tuple[str, _Encoded]:
        """A value whose C++ type depends on it, and that type."""
        if value is None:
            return "Absent", _EMPTY
        if isinstance(value, IndexMap):
            return self._map(value, may_be_unit=False)
        if isinstance(value, View):
            narrowed = (
                value.access == "VECTOR" and value.pack > 1 and value.place in self._misaligned
            )
            outer, inner = self._map(value.outer, False), self._map(value.inner, True)
            access = "SCATTERED" if narrowed else value.access
            encoded = _concatenate([self.field("", value.place), outer[1], inner[1]])
            element = "boolean" if value.element == BOOL else value.element
            return f"View<{element}, {access}, {outer[0]}, {inner[0]}>", encoded
        parameters, members = list(value.parameters), []
        for item in value.fields:
            if isinstance(item, int | float | np.int64):
                members.append(self.field("Index" if isinstance(item, int) else "Real", item))
            else:
                ctype, encoded = self._typed(item)
                parameters.append(ctype)
                members.append(encoded)
        template = f"{value.template}<{', '.join(parameters)}>" if parameters else value.template
        return template, _concatenate(members or [_EMPTY])

    def _map(self, index_map: IndexMap, may_be_unit: bool) -> tuple[str, _Encoded]:
        digits, terms = index_map
        unit_stride = str(may_be_unit and digits[0].stride == 1).lower()
        ctype, members = f"Map<{len(digits)}, {unit_stride}>", self._digits(digits)
        if terms:
            depth = max(len(term.coordinate) for term in terms)
            ctype = f"BlockedMap<{ctype}, Map<{depth}, false>, {len(terms)}>"
            for coordinate, block, jump in terms:
                members += self._digits((*coordinate, *[Digit(1, 0)] * (depth - len(coordinate))))
                members += [self.field("", Divisor(block)), self.field("Index", jump)]
        return ctype, _concatenate(members)

    def _digits(self, digits: Digits) -> list[_Encoded]:
        pairs = [(self.field("Index", d.stride), self.field("", Divisor(d.extent))) for d in digits]
        return [member for pair in pairs for member in pair][:-1]  # the last needs no radix


class Program:
    """`misaligned` lists the places whose addresses do not allow vector access."""

    def __init__(self, plan: Plan, target: Target, misaligned: Collection[Place] = ()) -> None:
        encoder = _Encoder(plan, misaligned)
        encoded = encoder.field("Args", plan.arguments)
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
        self.plan = plan
        self._encoded = encoded

    def bind(self, device: Device, ports: Sequence[str]) -> Queue:
        """Compiles, for addresses that will come in this order. Any other port's is null."""
        plan, (arguments, _, places) = self.plan, self._encoded
        holes = [(at // 8, ports.index(port), n) for at, (port, n) in places if port in ports]
        scratch = ports.index("scratch") if plan.scratch.fills else 0

        def prepare(launches: Sequence[Launch]) -> Queue:
            grid, fills = replace(plan, launches=launches).grid(device.target), plan.scratch.fills
            return device.prepare(
                Work(self.source, grid, plan.threads, fills, scratch, arguments, holes)
            )

        in_place = prepare(plan.launches)
        pair = next(filter(None, (launch.only_if_same for launch in plan.launches)), None)
        if pair is None:
            return in_place
        apart = prepare([launch for launch in plan.launches if not launch.only_if_same])
        a, b = map(ports.index, pair)
        return lambda at, stream: (in_place if at[a] == at[b] else apart)(at, stream)


def _constant(name: str, value: int) -> str:
    if isinstance(value, bool):
        return f"constexpr bool {name} = {str(value).lower()};"
    return f"constexpr int {name} = {value:d};"
