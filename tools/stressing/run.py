"""Run: what one mode has been asked to do."""

import argparse
import math
import time

from amd_backend.checking.runner import Checker, Verdict, judge
from amd_backend.devices import Device


class Run:
    def __init__(
        self, mode: str, device: Device, count: float, options: argparse.Namespace, notes: list[str]
    ) -> None:
        self.mode, self.device, self.count, self.notes = mode, device, count, notes
        self.seed: int = options.seed
        self.jobs: int = options.jobs
        self.shard: tuple[int, int] = options.shard
        self.max_elements: int = options.max_elements
        self._deadline = time.monotonic() + (options.seconds or math.inf)

    @property
    def total(self) -> int | None:
        """For the progress bar."""
        return int(self.count) if math.isfinite(self.count) and self.shard[1] == 1 else None

    def goes_on(self, done: int) -> bool:
        return done < self.count and time.monotonic() < self._deadline

    def owns(self, index: int) -> bool:
        return index % self.shard[1] == self.shard[0]

    def command(self, count: int) -> str:
        """What runs this mode again, as far as its `count`th problem."""
        shard = f"{self.shard[0] + 1}/{self.shard[1]}"
        return (
            f"scripts/stress.py {self.mode} --device {self.device.choice} --seed {self.seed} "
            f"--count {count} --shard {shard} --max-elements {self.max_elements}"
        )

    def judge(self, line: str, checker: Checker, count: int) -> Verdict:
        """For a mode whose failures the problem alone may not reproduce."""
        verdict = judge(line, self.device, checker)
        failure = verdict.failure and f"{verdict.failure}: {line}"
        return verdict._replace(failure=failure, command=self.command(count))
