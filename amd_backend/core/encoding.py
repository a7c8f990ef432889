"""Module: a step's kernels, turned into source and the bytes of their `struct Args`.

The kernel file declares the struct, and its fields take the step's arguments by name. All of the
step's launches get the same bytes, so a call packs them once.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from amd_backend.core.axes import IndexMap
from amd_backend.core.dtypes import BOOL, S64, integer_range
from amd_backend.core.layout import Digit, Digits
from amd_backend.core.operands import Divisor, Instance, Place, Structs, View, Word
from amd_backend.core.plan import Kernels
from amd_backend.devices import Target
from amd_backend.devices.source import Source, struct_fields

MAX_ARGUMENT_BYTES = 4096


class _Encoded(NamedTuple):
    data: bytes
    alignment: int
    holes: tuple[tuple[int, Place], ...] = ()
    """The offsets at which addresses go."""


_EMPTY = _Encoded(bytes(1), 1)


def _pointer(place: Place) -> _Encoded:
    return _Encoded(bytes(8), 8, ((0, place),))


def _concatenate(members: list[_Encoded]) -> _Encoded:
    data, holes = bytearray(), []
    for member in members:
        data += bytes(-len(data) % member.alignment)
        for offset, place in member.holes:
            holes.append((len(data) + offset, place))
        data += member.data
    alignment = max(member.alignment for member in members)
    return _Encoded(bytes(data) + bytes(-len(data) % alignment), alignment, tuple(holes))


class _Encoder:
    """Lays out values as a C++ compiler would, leaving holes for the addresses."""

    def __init__(self, step: Kernels, misaligned: Collection[Place]) -> None:
        self._step = step
        self._misaligned = misaligned
        self.index_bits = step.index_bits
        index = np.dtype(f"i{self.index_bits // 8}")
        self._scalars = {"Index": index, "Real": step.compute_type.numpy}
        self.vectors: list[tuple[Place, int]] = []
        self.aliases: dict[str, str] = {}

    def field(self, ctype: str, value: Any) -> _Encoded:
        """A field that the kernel file declares. For an operand, `ctype` becomes an alias."""
        if isinstance(value, Structs):
            return _pointer(value.place)
        if isinstance(value, Word):
            return _pointer(Place(value.name))
        if ctype == "Divisor" or isinstance(value, Divisor):
            numbers = (value or Divisor(0)).fields(self.index_bits)
            return self._indices(numbers)
        if ctype in self._scalars:
            if ctype == "Real" and self._step.compute_type == S64 and value:  # it may be infinite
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
        file, (base, fields) = self._step.file, struct_fields(self._step.file, ctype)
        # One level only: a base that has a base would let its tail padding be reused.
        inherited = struct_fields(file, base)[1] if base else ()
        if unknown := values.keys() - {name for _, name in (*inherited, *fields)}:
            raise LookupError(f"the plan for {file} gives {min(unknown)}, which {ctype} lacks")
        for kind, name in (*inherited, *fields) if values else ():
            if values.get(name) is None and kind in ("Divisor", *self._scalars):
                raise LookupError(f"the plan for {file} leaves out {ctype}::{name}")
        members = [[self.field(k, values.get(n)) for k, n in part] for part in (inherited, fields)]
        return _concatenate([_concatenate(members[0]), *members[1]] if base else members[1])

    def _typed(self, value: View | IndexMap | Instance | None) -> tuple[str, _Encoded]:
        """A value whose C++ type depends on it, and that type."""
        if value is None:
            return "Absent", _EMPTY
        if isinstance(value, IndexMap):
            return self._map(value, may_be_unit=False)
        if isinstance(value, View):
            access = value.access
            if access == "VECTOR" and value.pack > 1:
                self.vectors.append((value.place, value.alignment))
                if value.place in self._misaligned or value.place.offset % value.alignment:
                    access = value.unaligned_access
            outer, inner = self._map(value.outer, False), self._map(value.inner, True)
            encoded = _concatenate([_pointer(value.place), outer[1], inner[1]])
            element = "boolean" if value.element == BOOL else value.element
            return f"View<{element}, {access}, {outer[0]}, {inner[0]}>", encoded
        parameters, members = list(value.parameters), []
        for item in value.fields:
            if isinstance(item, int | float | np.int64):
                members.append(self.field("Index" if isinstance(item, int) else "Real", item))
            elif isinstance(item, Word):
                members.append(_pointer(Place(item.name)))
            else:
                ctype, encoded = self._typed(item)
                parameters.append(ctype)
                members.append(encoded)
        template = f"{value.template}<{', '.join(parameters)}>" if parameters else value.template
        return template, _concatenate(members or [_EMPTY])

    def _map(self, index_map: IndexMap, may_be_unit: bool) -> tuple[str, _Encoded]:
        digits, terms = index_map
        unit_stride = str(may_be_unit and digits[0].stride == 1).lower()
        ctype, members = f"IndexMap<{len(digits)}, {unit_stride}>", self._digits(digits)
        if terms:
            depth = max(len(term.coordinate) for term in terms)
            ctype = f"BlockedMap<{ctype}, IndexMap<{depth}, false>, {len(terms)}>"
            for coordinate, block, jump in terms:
                members += self._digits((*coordinate, *[Digit(1, 0)] * (depth - len(coordinate))))
                members += [*Divisor(block).fields(self.index_bits), jump]
        return ctype, self._indices(members)

    def _digits(self, digits: Digits) -> list[int]:
        *lower, last = digits  # which needs no radix
        fields = ((d.stride, *Divisor(d.extent).fields(self.index_bits)) for d in lower)
        return [*(number for each in fields for number in each), last.stride]

    def _indices(self, numbers: Sequence[int]) -> _Encoded:
        index = self._scalars["Index"]
        return _Encoded(np.array(numbers, index).tobytes(), index.itemsize)


class Module:
    """`misaligned` lists the places whose addresses do not allow vector access."""

    def __init__(self, step: Kernels, target: Target, misaligned: Collection[Place] = ()) -> None:
        encoder = _Encoder(step, misaligned)
        self.step, (self.arguments, _, self.holes) = step, encoder.field("Args", step.arguments)
        self.vectors = encoder.vectors
        """The places that were planned for vector access, and the alignment that each needs."""
        if len(self.arguments) > MAX_ARGUMENT_BYTES:
            raise ValueError(
                f"the operands need {len(self.arguments)} bytes to describe, and a launch carries "
                f"{MAX_ARGUMENT_BYTES}: use fewer of them, or simpler strides"
            )
        aliases = {"Real": step.compute_type, "Index": f"s{encoder.index_bits}", **step.types}
        aliases |= encoder.aliases
        shared = {"SHARED_BYTES": step.shared_bytes} if step.shared_bytes else {}
        constants = {"THREADS": step.threads, "MIN_BLOCKS": 0, **shared, **step.constants}
        lines = [f"using {name} = {ctype};" for name, ctype in aliases.items()]
        lines += [_constant(name, value) for name, value in constants.items()]
        checks = [
            f'static_assert(WAVE == {target.wave_size}, "planned for another wave size");',
            f'static_assert(sizeof(Args) == {len(self.arguments)}, "Args is laid out otherwise");',
        ]
        checks += [
            f'static_assert(sizeof(Args::{name}[0]) <= {value.itemsize}, "{name} is too small");'
            for name, value in step.arguments.items()
            if isinstance(value, Structs)
        ]
        self.source = Source(step.file, "\n".join(lines), "\n".join(checks))


def _constant(name: str, value: int) -> str:
    if isinstance(value, bool):
        return f"constexpr bool {name} = {str(value).lower()};"
    return f"constexpr int {name} = {value:d};"
