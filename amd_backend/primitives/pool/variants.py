"""The plans of pooling."""

from amd_backend.core.plan import Plan, choose
from amd_backend.devices import Target
from amd_backend.primitives import windows
from amd_backend.primitives.reduce import variants as reductions
from amd_backend.primitives.windows import WindowProblem

PoolProblem = reductions.Reduction | WindowProblem


def whole_images(problem: PoolProblem, target: Target) -> Plan | str:
    if isinstance(problem, WindowProblem):
        return "its window is not the whole image, or it must record where each maximum is"
    return choose(reductions.VARIANTS, problem, target).plan


FORWARD = (whole_images, *windows.VARIANTS)
BACKWARD = windows.VARIANTS
