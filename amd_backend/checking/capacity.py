"""Whether there is the memory to check a problem. The system kills a process that just tries."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from amd_backend.checking.harness import harness
from amd_backend.checking.problem import ArraySpec, Problem
from amd_backend.core.post_ops import operands_of
from amd_backend.devices import Device

# Upper bounds on the measured peaks of norms and reorders, which are 105 to 243 bytes an element.
_TEMPORARY_BYTES = 112  # for each element of x: the reference's and the comparison's float64
_WIDENED_BYTES = 24  # for each element of each array: its values, and their float64 copies
_COPIES = 6  # of each array's bytes: two trials, their guards' records, and the results it implies
# A container's limit, under version 2 of control groups and version 1.
_GROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class Capacity(NamedTuple):
    """The bytes that are free."""

    host: float
    device: float

    @staticmethod
    def of(device: Device) -> "Capacity":
        return Capacity(min(_host_limits(), default=math.inf), harness(device).bytes_free())

    def fraction(self, problem: Problem) -> float:
        """How much of the scarcer memory the problem takes. Above 1 it does not fit."""
        given = {**problem.arguments, **operands_of(problem.arguments.get("post_ops", ()))}
        specs = *given.values(), *problem.arguments.get("arrays", ())
        layouts = [spec.layout for spec in specs if isinstance(spec, ArraySpec)]
        sizes = [layout.size for layout in layouts]
        stored = _COPIES * sum(layout.bounds[1] - layout.bounds[0] for layout in layouts)
        widened = _TEMPORARY_BYTES * max(sizes, default=0) + _WIDENED_BYTES * sum(sizes)
        return max((stored + widened) / self.host, stored / self.device)


def _host_limits() -> Iterator[int]:
    with contextlib.suppress(ImportError):  # these two are POSIX's
        import resource

        yield os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
            yield limit
    with contextlib.suppress(OSError, IndexError):
        yield 1024 * int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0])
    for path in _GROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # it may say "max"
            yield int(Path(path).read_text())
