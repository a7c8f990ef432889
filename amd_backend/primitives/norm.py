"""What the norms share: their results, their problem, and the two ways to plan it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from amd_backend.core.arrays import Array
from amd_backend.core.calls import Outcome
from amd_backend.core.dtypes import DType
from amd_backend.core.executor import Executor
from amd_backend.core.operands import VECTOR_BYTES
from amd_backend.core.options import as_number
from amd_backend.core.plan import Launch, Plan, Scratch
from amd_backend.devices import Device, DeviceLike, Target, resolve_device
from amd_backend.devices.target import MAX_THREADS
from amd_backend.primitives import tuning
from amd_backend.primitives.geometry import Split, Team, ceil_div, finishing, registers_for

# The sizes of the kernels' structs, in units of Real.
MOMENTS_REALS = 4
STATISTICS_REALS = 4
SUMS_REALS = 3
SUMMARY_REALS = 8


@dataclass(slots=True, eq=False)
class Saved:
    """What a forward pass keeps for its backward pass."""

    x: Array
    """The array that was normalized: a reference, not a copy."""
    scale: Array | None
    mean: Array | None
    """None for RMS norm."""
    variance: Array
    """Biased, and without eps. For RMS norm, the mean of the squares."""
    workspace: Array | None
    """Batch norm's bytes, as the executor's `partition` describes them."""
    _forward: Executor = field(repr=False)
    _function: str = field(repr=False)
    _overwrote_x: bool = field(repr=False)


@dataclass(slots=True, eq=False)
class Gradients:
    """Each has its input's dtype and shape, or is None if there was no such input."""

    dx: Array
    dscale: Array | None = None
    dshift: Array | None = None
    dresidual: Array | None = None

    @staticmethod
    def of(outcome: Outcome) -> "Gradients":
        get = outcome.results.get
        return Gradients(get("dx"), get("dscale"), get("dshift"), get("dresidual"))


def save(function: str, inputs: Mapping[str, Array], outcome: Outcome) -> tuple[Array, Saved]:
    """The two results of a forward function."""
    forward, results, addresses = outcome
    x, get = inputs["x"], results.get
    overwrote = addresses["y"] == addresses["x"] and 0 not in x.shape
    saved = Saved(
        x,
        inputs["scale"],
        get("mean"),
        get("variance"),
        get("workspace"),
        forward,
        function,
        overwrote,
    )
    return results["y"], saved


def backward_device(forward: Any, kind: type[Executor], device: DeviceLike) -> Device:
    """The device of a forward executor, once it is seen to allow a backward pass there."""
    if not isinstance(forward, kind):
        raise TypeError(f"forward is a {type(forward).__name__}; it must be a {kind.__name__}")
    if "variance" not in forward._ports.produced:
        raise ValueError("forward was built with training=False; backward needs training=True")
    if device is not None and (other := resolve_device(device).name) != forward.device:
        raise ValueError(f"dy is on {other}; it must be on {forward.device}, like the forward pass")
    return forward._device


def check_saved(saved: Saved, function: str) -> None:
    """Refuses what the backward pass of `function` cannot use."""
    if not isinstance(saved, Saved):
        raise TypeError(f"saved is a {type(saved).__name__}; it must come from {function}")
    if saved._function != function:
        raise ValueError(f"saved comes from {saved._function}; it must come from {function}")
    if saved._overwrote_x:
        raise ValueError(
            f"saved.x was overwritten by the result of {function}; backward needs it, so give "
            "the forward pass another out"
        )


def check_eps(eps: float, real: DType) -> float:
    return as_number("eps", eps, 0, float(np.finfo(real.numpy).max))


def pack_for(element: DType, run: int) -> int:
    """The elements in a pack, for data that is contiguous in runs of this length.

    There are only three widths, to keep the number of modules down. The widest has at least four
    elements, because the ReLU record spends a byte on each pack.
    """
    widest = min(8, max(4, VECTOR_BYTES // element.itemsize))
    return next(pack for pack in (widest, widest // 2, 1) if run % pack == 0)


def population(count: int, eps: float) -> dict[str, float]:
    """The kernels' Population. Shrunk squares have room for the first batch's worst pivot."""
    grow = 2.0 ** math.ceil(math.log2(max(count, 1) * 4 * tuning.MAX_BATCH) / 2)
    inverse_count = 1 / count if count else 0.0
    return {
        "inverse_count": inverse_count,
        "shrink": 1 / grow,
        "grow": grow,
        "square_weight": grow * grow * inverse_count,
        "eps": eps,
    }


@dataclass(frozen=True)
class NormProblem:
    """Groups (rows or channels) of members, with the operands that every variant passes on."""

    groups: int
    members: int
    pack: int
    real: DType
    streamed: Sequence[DType]
    """The types of the large inputs, x first."""
    constants: Mapping[str, int]
    arguments: Mapping[str, Any]
    scratch: Scratch = field(default_factory=Scratch)

    @property
    def pack_bytes(self) -> int:
        """Of x."""
        return self.pack * self.streamed[0].itemsize

    @property
    def pack_registers(self) -> int:
        """For a pack of each of the large inputs."""
        return sum(registers_for(self.pack * element.itemsize) for element in self.streamed)

    def plan(
        self,
        file: str,
        threads: int,
        constants: Mapping[str, int],
        arguments: Mapping[str, Any],
        launches: Sequence[Launch],
    ) -> Plan:
        constants = {"VEC": self.pack, **self.constants, **constants}
        arguments = {**self.arguments, **arguments}
        return Plan(file, threads, self.real, constants, arguments, launches, self.scratch)

    def take(self, name: str, count: int, reals: int) -> dict[str, Any]:
        """An argument that points to scratch for `count` structs."""
        return {name: self.scratch.take(name, count * reals * self.real.itemsize)}

    def team(self, packs_each: int, max_lanes: int) -> Team:
        return Team.for_row(self.members // self.pack, self.pack_bytes, packs_each, max_lanes)

    def in_registers(self, file: str, kernel: str, target: Target) -> Plan | str:
        """One launch, in which a team holds each group."""
        if not self.members:
            return "there is nothing to hold"
        team = self.team(max(1, tuning.HELD_REGISTERS // self.pack_registers), MAX_THREADS)
        most = min(tuning.MAX_HELD_PACKS, tuning.MAX_HELD_REGISTERS // self.pack_registers)
        if team.packs > most:
            return f"{self.members} elements do not fit in the registers of a block"
        threads = team.threads(target)
        launch = Launch(kernel, ceil_div(self.groups, threads // team.lanes))
        arguments = {"rows": self.groups, "width": self.members}
        return self.plan(file, threads, team.constants, arguments, [launch])

    def three_steps(
        self, kernels: Sequence[str], reduce: Split, apply: Split, finish_lanes: int
    ) -> tuple[dict[str, int], dict[str, Any], list[Launch]]:
        """The constants, arguments and launches to reduce in parts, finish, and apply."""
        finish, constants = finishing(self.groups, reduce.parts, tuning.THREADS, finish_lanes)
        splits = {"reduce": reduce, "finish": finish, "apply": apply}
        launches = [
            Launch(k, split.tiles) for k, split in zip(kernels, splits.values(), strict=True)
        ]
        return constants, {name: split.fields for name, split in splits.items()}, launches
