"""Updates running statistics in a step of its own, where the norm's kernel cannot in passing."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from amd_backend.primitives.batch_norm.stages import UpdateRunningOp
from amd_backend.torch.launcher import Launcher, Recipe, layout_of
from amd_backend.torch.norms import check_running
from amd_backend.torch.serving import Served

_PORTS = ("mean", "variance", "running_mean", "running_variance", "count", "momentum")
_NAMES = ("mean", "variance", "running_mean", "running_var", "count", "momentum")


def update_running(
    statistics: Sequence[Tensor],
    running_mean: Any,
    running_variance: Any,
    batches: Any,
    count: Tensor | int,
    momentum: float | Tensor | None,
) -> None:
    """From the mean and variance of a batch or of each sample. No momentum is a plain average.

    The count of `batches` stays on the device, so the host need not wait for it.
    """
    mean, variance = statistics
    check_running(running_mean, running_variance, needed=True)
    if batches is not None:
        batches.add_(1)
    if momentum is None:
        momentum = batches.to(mean.device, mean.dtype).reciprocal()
    _update(mean, variance, running_mean, running_variance, count, momentum)


def _plan(*arguments: Any) -> Recipe:
    named = dict(zip(_PORTS, arguments, strict=True))
    inputs = {port: value for port, value in named.items() if isinstance(value, Tensor)}
    return Recipe(
        UpdateRunningOp(**named | {p: layout_of(t) for p, t in inputs.items()}), inputs, {}
    )


def _stock(mean: Tensor, variance: Tensor, *arguments: Any) -> None:
    *runnings, count, momentum = arguments
    count = count if isinstance(count, Tensor) else mean.new_full((), count)
    for running, found in zip(
        runnings, (mean, variance * count / (count - 1).clamp(min=1)), strict=True
    ):
        blend = running.to(mean.dtype).lerp(found.view(-1, *running.shape).mean(0), momentum)
        running.copy_(blend.where(count > 0, running))


_update = Served("batch_norm_update_stats", Launcher(_plan, _NAMES), _stock, _NAMES)
