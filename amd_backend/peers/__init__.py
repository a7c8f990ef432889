"""Other libraries' ways of doing our problems, to be timed beside ours."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from amd_backend.checking.agreement import relative_allowance
from amd_backend.checking.large_trial import LargeTrial
from amd_backend.checking.problem import Problem
from amd_backend.checking.trial import WrongResultError
from amd_backend.core.dtypes import is_integer
from amd_backend.devices import GpuDevice

Arrays = Mapping[str, Any]
Work = Callable[[], Any]

# Where y is all but 0, two correct ReLUs may pass different gradients.
_SHARE_AT_THE_KINK = 1e-4


class Peer(Protocol):
    def takes(self, problem: Problem) -> bool:
        """Whether it has such an operation at all."""

    def run(self, trial: LargeTrial, arrays: Arrays) -> Any:
        """Does the problem once, which compiles what it needs, and returns the main result."""

    def capture(self, trial: LargeTrial, sets: list[dict[str, Any]], gpu: GpuDevice) -> Work:
        """The replay of a graph of the problem on each set, whose result agrees with ours."""


def compare(trial: LargeTrial, peer: Any, ours: Any) -> None:
    """Raises unless two main results agree. They are float32 arrays or tensors.

    A peer may round its intermediate values, so it is allowed a few units in the last place, of an
    element's own size or of a typical one's.
    """
    if peer.shape != ours.shape:
        raise WrongResultError(f"its shape is {tuple(peer.shape)}, not {tuple(ours.shape)}")
    problem, element = trial.problem, trial.memory[trial.main_port].layout.element
    if is_integer(element):
        allowed: Any = int("dst_scale" in problem.arguments)
    else:
        if not math.isfinite(typical := float((ours * ours).mean()) ** 0.5):
            raise WrongResultError("our result is not finite")
        allowed = relative_allowance(element) * (abs(ours) + typical)
    agrees = (abs(peer - ours) <= allowed).ravel()
    wrong = len(agrees) - int(agrees.sum())
    kinked = "dy" in trial.memory and problem.arguments.get("activation")
    if wrong > (_SHARE_AT_THE_KINK * len(agrees) if kinked else 0):
        raise WrongResultError(f"{wrong} of its {len(agrees)} elements differ from ours")
