"""Whether the kernels in an AMD code object are what their plan needs."""

import re
from collections.abc import Iterator

from amd_backend.core.executor import Executor
from amd_backend.core.operands import VECTOR_BYTES
from tools.offline.code_object import Kernel
from tools.offline.machine_code import MATRIX

# In a plan's constants: the formulas and scales that call for a correctly rounded quotient.
_EXACT_DIVISION = re.compile(
    r"binary_div|eltwise_(soft_relu|log_slope|sqrt_slope)|DstScale = (?!Absent)|DYNAMIC = true"
)
# Two loads may depend on one another, as an index and its element do. A batch has more.
_MAX_SERIES = 2
_MIN_HIDDEN_SHARE = 0.75


def launched(executor: Executor, kernels: dict[str, Kernel]) -> list[Kernel]:
    return [kernels[name] for name, _ in executor.plan.kernels[0].grid(executor.runs_on.target)]


def faults(executor: Executor, kernels: dict[str, Kernel]) -> Iterator[str]:
    """Whatever in the code of an executor's launches falls short of its plan."""
    plan, target, ports = executor.plan.kernels[0], executor.runs_on.target, executor.ports
    launches = {launch.kernel: launch for launch in plan.launches}
    wide = {
        view.place.array
        for view in plan.views
        if view.access == "VECTOR" and view.alignment == VECTOR_BYTES
    }
    # The launches that finish partial results touch no large array. The last of the others writes.
    passes = [k for k in launched(executor, kernels) if not k.name.startswith("finish")]
    for kernel in launched(executor, kernels):
        launch, code, resident = launches[kernel.name], kernel.code, kernel.resident_blocks(target)
        # A tile loop stores only when it has ended, so it is found by its barrier.
        in_tiles = launch.prefetches and "STAGES" in plan.constants
        prefetches = launch.prefetches and not in_tiles
        checks = {
            f"has wave size {kernel.wave_size}": kernel.wave_size != target.wave_size,
            f"is bounded to {kernel.threads} threads": kernel.threads != plan.threads,
            f"spills {kernel.spills} registers": kernel.spills > 0,
            f"uses {kernel.scratch_bytes} bytes of scratch memory": kernel.scratch_bytes > 0,
            f"uses {kernel.lds_bytes} bytes of LDS": kernel.lds_bytes > target.lds_bytes,
            f"has {resident:g} resident blocks, not {launch.resident}": launch.resident > 1
            and resident < launch.resident,
            "flushes denormals": not kernel.keeps_denormals,
            "loses -0 in converting to f16": code.loses_negative_zero,
            "has a full division in a 16-bit activation": _divides_needlessly(executor, kernel),
            "has flat accesses": code.count("flat_") > 0,
            "has no loop with a prefetch": prefetches and not code.has_prefetch,
            "waits straight after a prefetch": prefetches and code.waits_for_prefetch,
            "waits for a prefetch at a barrier": prefetches and code.waits_at_barrier,
            "waits for the next tile before multiplying this one": in_tiles
            and code.hidden_share < _MIN_HIDDEN_SHARE,
            "has no matrix instruction": launch.matrix_cores and not code.count(MATRIX),
            f"waits for {code.longest_series} loads one by one": code.longest_series > _MAX_SERIES,
            "has no 16-byte load": kernel in passes
            and next(iter(ports.layouts)) in wide
            and not code.wide_loads,
            "has no 16-byte store": kernel in passes[-1:]
            and ports.main_result in wide
            and not code.wide_stores,
        }
        yield from (f"{kernel.name} {fault}" for fault, found in checks.items() if found)


def _divides_needlessly(executor: Executor, kernel: Kernel) -> bool:
    """A division takes ten instructions, of the forty that a 16-bit element has time for."""
    source = executor.program.modules[0].source
    return bool(
        next(iter(executor.ports.layouts.values())).element.bits == 16
        and not source.file.startswith(("lrn/", "reduce/"))  # whose exponentials are powers
        and not _EXACT_DIVISION.search(source.constants)
        and kernel.code.count("v_exp_f32")
        and kernel.code.count("v_div_fixup_f32")
    )
