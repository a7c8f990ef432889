"""Local response normalization."""

import itertools
from typing import Any

from amd_backend.reference.norm import Values, f64
from amd_backend.reference.windows import Windows, spatial


class Neighbourhoods:
    """LRN's windows, and for each element k + alpha / n * sum(x**2)."""

    def __init__(
        self,
        x: Any,
        size: int,
        alpha: float = 1e-4,
        beta: float = 0.75,
        k: float = 1.0,
        mode: str = "across_channels",
        axis: int = 1,
    ) -> None:
        axes = [axis % x.ndim] if mode == "across_channels" else spatial(x, axis)
        self.windows = Windows(x.shape, axes, size, 1, [(size // 2, (size - 1) // 2)] * len(axes))
        self.x, self.beta, self._weight = f64(x), beta, alpha / self.windows.size
        self.base = k + self._weight * self.windows.sums(self.x**2)

    def gradient_terms(self, dy: Values, x: Values) -> tuple[Values, Values]:
        """What reaches x directly, and what the bases take away again."""
        direct = dy * self.base**-self.beta
        sums = self.windows.spread(itertools.repeat(direct * x / self.base), x)
        return direct, 2 * self.beta * self._weight * x * sums


def lrn_forward(x: Any, size: int, **options: Any) -> dict[str, Values]:
    """y. The options are alpha, beta, k, mode and axis."""
    near = Neighbourhoods(x, size, **options)
    return {"y": near.x * near.base**-near.beta}


def lrn_backward(dy: Any, x: Any, size: int, **options: Any) -> dict[str, Values]:
    """dx. The options are those of the forward pass."""
    direct, taken = Neighbourhoods(x, size, **options).gradient_terms(f64(dy), f64(x))
    return {"dx": direct - taken}
