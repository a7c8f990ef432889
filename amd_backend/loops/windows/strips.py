"""Windows that overlap, a strip to a thread: hip_kernels/windows/strips.h, in Python."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from amd_backend.core.axes import ceil_div, next_power_of_two
from amd_backend.core.operands import Divisor
from amd_backend.core.plan import Plan
from amd_backend.core.tuning import Settings, choice, tuned
from amd_backend.devices import Target
from amd_backend.loops.windows.axes import Slide, WindowAxis
from amd_backend.loops.windows.variants import MAX_SHORT_TAPS, WindowLoop


class StripTuning(Settings):
    # Registers for the windows that are open, which narrow a thread's packs.
    strip_registers: int = choice(64, 32)
    # The most taps of a row that are unrolled, and the loads that a thread should have in flight.
    strip_taps: int = 16
    strip_loads: int = choice(6, 3, 12)
    # Strips are cut shorter until each compute unit has so many threads...
    strip_unit_threads: int = choice(4096, 2048, 8192)
    # ...but keep so many steps for each one that only opens windows.
    min_strip_steps: int = 3
    # Forward, the caches serve a row that lies in fewer windows than this as well as a strip does.
    min_strip_windows: int = choice(3, 2)


class Strips(NamedTuple):
    slides: Sequence[Slide]
    """Threads walk along the first."""
    backward: bool
    value_registers: int
    """For one plane of one window that is open."""

    @property
    def opened(self) -> int:
        """The windows that a row lies in."""
        return ceil_div(self.slides[0].size, self.slides[0].stride)

    def pack(self, target: Target) -> int | str:
        """The most planes that a thread has room for, or why it cannot take a strip."""
        walked, *rest = self.slides
        if not rest or self.opened == 1 or any(slide.dilation > 1 for slide in self.slides):
            return "its windows do not overlap, undilated, on the slowest of several axes"
        if not self.backward and self.opened < StripTuning.of(target).min_strip_windows:
            return f"a row lies in only {self.opened} windows"
        held = self.value_registers * (walked.size if self.backward else self.opened)
        room, taps = StripTuning.of(target).strip_registers, math.prod(s.size for s in rest)
        if held > room or walked.stride * taps > MAX_SHORT_TAPS:
            return "its windows are too large for a thread's registers"
        return next_power_of_two(room // held + 1) // 2

    def plan(self, loop: WindowLoop, axes: Sequence[WindowAxis], target: Target) -> Plan:
        """The loop has yet to be given its axes."""
        tuning, (slide, *rest), (walked, *others) = StripTuning.of(target), self.slides, axes
        loop = loop.along(others, tuned(target, max_unrolled_taps=tuning.strip_taps))
        first, end = 0, slide.outputs
        step_loads = math.prod(axis.taps for axis in others) * slide.stride
        if self.backward:
            first, end = (
                slide.before // slide.stride,
                ceil_div(slide.before + slide.inputs, slide.stride),
            )
            step_loads //= slide.stride
        at_once = max(1, tuning.strip_loads // step_loads)
        length = self._length(end - first, loop.packs * loop.positions, target)
        length += -(length + self.opened - 1) % at_once

        row_size = math.prod(each.size for each in rest)
        winners = (
            math.prod(each.inputs for each in rest) if loop.constants["BY_POSITION"] else row_size
        )
        fields: dict[str, Any] = {"first_step": first, "end_step": end, "length": length}
        fields |= {"row_results": Divisor(loop.positions), "row_winners": Divisor(winners)}
        fields["row_sources"] = math.prod(axis.fields["sources"] for axis in others)
        constants = {
            "SIZE": slide.size,
            "STRIDE": slide.stride,
            "STEPS": at_once,
            "ROW_SIZE": row_size,
        }
        reach = (walked.reach + length * slide.stride) * max(winners, loop.positions)
        return replace(
            loop,
            constants={**loop.constants, **constants},
            arguments={**loop.arguments, "walked": walked.fields, "strips": fields},
            positions=loop.positions * ceil_div(end - first, length),
            axes=[walked._replace(reach=reach), *others],
        ).plan(loop.run or 1, 1, 1, target)

    def _length(self, steps: int, threads: int, target: Target) -> int:
        """Of a strip, if so many threads would take the whole axis."""
        tuning = StripTuning.of(target)
        wanted = max(1, target.compute_units * tuning.strip_unit_threads // max(threads, 1))
        least = max(ceil_div(steps, wanted), tuning.min_strip_steps * (self.opened - 1))
        return ceil_div(steps, max(1, round(steps / least)))
