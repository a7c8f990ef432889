"""What `check` and the stress script share: their options, their progress bar and their report."""

import argparse
import contextlib
import json
import os
import re
import shlex
import sys
import time
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from amd_backend.checking.runner import Verdict
from amd_backend.cli import info
from amd_backend.devices import (
    HOST_TARGET_VARIABLE,
    BackendError,
    Device,
    GpuDevice,
    gpu_device,
    resolve_device,
)

_MAX_LISTED_FAILURES = 50
_HEADINGS = {False: "FAILED", True: "COULD NOT RUN"}
_BAR_WIDTH = 30
_LOG_SECONDS = 30

DEVICE_HELP = (
    "host, rocm or cuda, or rocm:1 and so on; torch or cupy also picks the library "
    "(default: a GPU if there is one)"
)

GPU_HELP = "rocm:1 and so on, for a GPU other than the first; torch or cupy picks the library"

WRONG_RESULT, COULD_NOT_RUN, INTERRUPTED = 1, 2, 130
"""Exit statuses."""


def explain(error: Exception) -> None:
    """Prints why a command could not run, with a traceback if nobody foresaw it."""
    if not isinstance(error, BackendError | TypeError | ValueError):
        traceback.print_exception(error)
    print(f"amd-backend: {error}", file=sys.stderr)


def gpu_named(name: str | None) -> GpuDevice:
    device = gpu_device() if name is None else resolve_device(name)
    if not isinstance(device, GpuDevice):
        raise ValueError(f"--device is {name}; only a GPU can be timed")
    return device


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} must be a whole number, 1 or more")
    return int(text)


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]+)/([0-9]+)", text)
    if match is None or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"{text!r} must be I/N, with I from 1 to N")
    return int(match[1]) - 1, int(match[2])


def add_common_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", help=DEVICE_HELP)
    add("--seed", type=int, default=0, help="for whatever is random (default: 0)")
    jobs = min(os.cpu_count() or 1, 8)
    add("--jobs", type=positive, default=jobs, help=f"processes to run in (default: {jobs})")
    add("--shard", type=_shard, default=(0, 1), metavar="I/N", help="run part I of N, from 1")
    add("--json", action="store_true", help="print the report as JSON")


class Report:
    def __init__(self, device: Device) -> None:
        self._device, self._start = device, time.monotonic()
        self.variants: Counter[str] = Counter()
        self.skipped: Counter[str] = Counter()
        self.failures: list[Verdict] = []
        self.errors: list[Verdict] = []
        self.notes: list[str] = []
        self.passed = self.failed = self.could_not_run = 0
        self._cut_short = 0

    def add(self, verdict: Verdict, times: int = 1) -> None:
        if verdict.skipped:
            self.skipped[verdict.skipped] += times
            return
        if verdict.could_not_run:
            self.errors.append(verdict)
            self.could_not_run += times
            return
        if verdict.variant:
            self.variants[verdict.variant] += times
        if verdict.failure:
            self.failures.append(verdict)
            self.failed += times
        else:
            self.passed += times

    @contextlib.contextmanager
    def collecting(self) -> Iterator[None]:
        """Whatever cuts a run short, what it has found so far is still reported."""
        try:
            yield
        except KeyboardInterrupt:
            self.notes.append("interrupted")
            self._cut_short = INTERRUPTED
        except Exception as error:
            explain(error)
            self.notes.append(f"stopped by {type(error).__name__}: {error}")
            self._cut_short = COULD_NOT_RUN

    def follow(
        self, verdicts: Iterable[Verdict], total: int | None, label: str
    ) -> Iterator[Verdict]:
        """Shows progress on stderr: a bar on a terminal, and otherwise a line now and then."""
        terminal, shown = sys.stderr.isatty(), time.monotonic()
        for done, verdict in enumerate(verdicts, start=1):
            yield verdict
            if verdict.failure and len(self.failures) + len(self.errors) <= _MAX_LISTED_FAILURES:
                text = f"{_HEADINGS[verdict.could_not_run]} {self.replay(verdict)}"
                print("\r\x1b[K" * terminal + text, file=sys.stderr)
            if terminal or time.monotonic() - shown > _LOG_SECONDS:
                shown = time.monotonic()
                bar = f" [{'#' * (_BAR_WIDTH * done // total):{_BAR_WIDTH}}]" if total else ""
                text = f"{label}{bar} {done}{f'/{total}' if total else ''}, {self.failed} failed"
                print(
                    f"\r{text}" if terminal else text, end="" if terminal else "\n", file=sys.stderr
                )
        print("\r\x1b[K" * terminal, end="", file=sys.stderr, flush=True)

    def replay(self, verdict: Verdict) -> str:
        """The command that runs a problem again."""
        if verdict.command:
            return f"{self._setting}{verdict.command}"
        problem = shlex.quote(verdict.line)
        return (
            f"{self._setting}amd-backend check --device {self._device.choice} --problem {problem}"
        )

    @property
    def _setting(self) -> str:
        on_host = self._device.kind == "host"
        return f"{HOST_TARGET_VARIABLE}={self._device.target.architecture} " if on_host else ""

    @property
    def status(self) -> int:
        """A wrong result comes first: it stands, whatever else could not run."""
        if self.failed:
            return WRONG_RESULT
        return self._cut_short or (COULD_NOT_RUN if self.could_not_run or not self.passed else 0)

    def as_data(self) -> dict[str, Any]:
        return {
            "device": self._device.summary,
            "versions": info.versions(),
            "seconds": round(time.monotonic() - self._start, 1),
            "passed": self.passed,
            "failed": self.failed,
            "could_not_run": self.could_not_run,
            "skipped": self.skipped.total(),
            "skip_reasons": dict(self.skipped),
            "variants": dict(sorted(self.variants.items())),
            "notes": self.notes,
            "failures": self._listed(self.failures),
            "errors": self._listed(self.errors),
            "status": self.status,
        }

    def _listed(self, verdicts: list[Verdict]) -> list[dict[str, str]]:
        return [{"problem": v.line, "error": v.failure, "replay": self.replay(v)} for v in verdicts]

    def as_text(self) -> str:
        data = self.as_data()
        lines = [*data["versions"], f"device: {data['device']}", f"took {data['seconds']} s", ""]
        lines += [f"{count:8}  {variant}" for variant, count in data["variants"].items()]
        lines += [f"{count:8}  skipped: {reason}" for reason, count in self.skipped.items()]
        lines += self.notes
        for verdicts in (self.errors, self.failures):
            for v in verdicts[:_MAX_LISTED_FAILURES]:
                lines += ["", f"{_HEADINGS[v.could_not_run]}: {v.failure}", f"  {self.replay(v)}"]
            if len(verdicts) > _MAX_LISTED_FAILURES:
                more = len(verdicts) - _MAX_LISTED_FAILURES
                lines += ["", f"and {more} more, which --json lists"]
        counts = f"{self.passed} passed, {self.failed} failed, {data['skipped']} skipped"
        counts += f", {self.could_not_run} could not run" if self.could_not_run else ""
        counts += "" if self.passed or self.failed else ": nothing was checked"
        return "\n".join([*lines, "", counts])

    def show(self, as_json: bool) -> int:
        """Prints the report, and returns the exit status."""
        print(json.dumps(self.as_data(), indent=1) if as_json else self.as_text())
        return self.status
