"""Dice: random arguments for problems, as the words of their lines."""

import math
import random
from collections.abc import Sequence
from typing import TypeVar

from amd_backend.core.dtypes import INTEGERS, NUMERIC
from amd_backend.core.post_ops import BINARY, ELTWISE
from amd_backend.core.tags import Block, Format

T = TypeVar("T")
Shape = tuple[int, ...]
FLOAT_NAMES = ("f32", "bf16", "f16", "f64")
NUMERIC_NAMES = (*FLOAT_NAMES, *FLOAT_NAMES, *(element.name for element in NUMERIC))
INPUT_NAMES = (*FLOAT_NAMES * 4, "s8", "u8", *(element.name for element in INTEGERS))
_BLOCK_SIZES = (2, 3, 4, 8, 16, 16, 24)


class Dice:
    def __init__(self, seed: int | str) -> None:
        self._random = random.Random(seed)

    def seed(self) -> int:
        return self._random.randrange(10**9)

    def chance(self, probability: float) -> bool:
        return self._random.random() < probability

    def pick(self, choices: Sequence[T]) -> T:
        return self._random.choice(choices)

    def order(self, rank: int) -> tuple[int, ...]:
        return tuple(self._random.sample(range(rank), rank))

    def array(self, shape: Shape, dtype: str | None = None, written: bool = False) -> str:
        """Often row-major. Otherwise in any order, blocked, or with gaps and repeats."""
        text = f"{dtype or self.pick(FLOAT_NAMES)}:{'x'.join(map(str, shape))}"
        if not shape or self.chance(0.5):
            return text
        order = self.order(len(shape))
        if self.chance(0.6) or dtype in ("s4", "u4"):
            blocks = (
                Block(self.pick(order), self.pick(_BLOCK_SIZES))
                for _ in range(self.pick((0, 0, 0, 1, 1, 2, 3)))
            )
            return f"{text}:{Format(order, tuple(blocks))}+{self.pick((0, 0, 0, 1))}"
        strides, step = [0] * len(shape), self.pick((1, 1, 1, 2))
        for axis in order:
            strides[axis] = step * self.pick((1, 1, 1, 1, -1, -1 if written else 0))
            step = step * max(shape[axis], 1) + self.pick((0, 0, 0, 1, 8))
        return f"{text}:{','.join(map(str, strides))}+{self.pick((0, 0, 1, 3))}"

    def arrays(
        self, shape: Shape, probability: float, *names: str, written: bool = False
    ) -> list[str]:
        """All of these arguments, or none."""
        chosen = names if self.chance(probability) else ()
        return [f"{name}={self.array(shape, written=written)}" for name in chosen]

    def shape(self, most: int, min_rank: int = 1, least: int = 1) -> Shape:
        """Of about `least` to `most` elements, and as likely of one magnitude as another."""
        rank = self._random.randint(min_rank, 5)
        bits = self._random.uniform(math.log2(least), math.log2(most))
        cuts = sorted(self._random.uniform(0, bits) for _ in range(rank - 1))
        extents = [int(2 ** (b - a)) for a, b in zip([0, *cuts], [*cuts, bits], strict=True)]
        # Round extents take the vector paths.
        return tuple(n - n % 8 if n > 8 and self.chance(0.6) else n for n in extents)

    def operand(self, shape: Shape, dtype: str | None = None) -> str:
        """A number, or an array that broadcasts to `shape`."""
        if self.chance(0.25):
            return str(self.pick((0.3, 0.5, 2, 3.0)))
        kept = shape[self.pick(range(len(shape) + 1)) :] if self.chance(0.3) else shape
        return self.array(tuple(n if self.chance(0.5) else 1 for n in kept), dtype)

    def operands(self, shape: Shape, probability: float, *names: str) -> list[str]:
        """Each of these arguments, or not."""
        return [f"{name}={self.operand(shape)}" for name in names if self.chance(probability)]

    def numbers(self, algorithm: str) -> tuple[str, ...]:
        return ("0.5", "2")[: len(ELTWISE[algorithm])] if self.chance(0.5) else ()

    def out(self, shape: Shape, dtype: str, probability: float = 0.3) -> list[str]:
        return [f"out={self.array(shape, dtype, written=True)}"] if self.chance(probability) else []

    def result(self, shape: Shape, post_ops: bool = True) -> list[str]:
        """`out` or `dtype` or neither, and perhaps post-ops."""
        out = self.out(shape, dtype := self.pick(NUMERIC_NAMES), 0.4)
        words = out or [f"dtype={dtype}"] * self.chance(0.3)
        return words + (self.post_ops(shape, bool(out)) if post_ops else [])

    def post_ops(self, shape: Shape, has_out: bool) -> list[str]:
        def step() -> str:
            kinds = ("eltwise", "eltwise", "binary", "prelu", "dropout", *(["sum"] * has_out))
            kind = self.pick(kinds)
            if kind == "eltwise":
                name = self.pick(sorted(ELTWISE))
                return f"{name}({','.join(self.numbers(name))})"
            if kind == "dropout":
                p, offset = self.pick((0, 0.1, 0.5, 0.5, 0.9, 1)), self.pick((0, 1000, 2**40 + 1))
                seed = self.pick((7, self._random.getrandbits(64), "s64:1", "s32:"))
                return f"dropout({p},{seed},{offset})"
            if kind == "sum":
                return self.pick(("sum()", "sum(0.5,3)"))
            return f"{self.pick(BINARY) if kind == 'binary' else kind}({self.operand(shape)})"

        count = self.pick((0, 0, 0, 0, 0, 1, 2, 3))
        return [f"post_ops={'/'.join(step() for _ in range(count))}"] if count else []
