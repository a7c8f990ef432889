"""Tuner: watches a process's calls, and tunes each class of problem that they bring."""

import sys
import time
from typing import Self

from amd_backend.autotune.compilers import Compilers
from amd_backend.autotune.rig import Rig
from amd_backend.autotune.search import Search
from amd_backend.autotune.store import Store
from amd_backend.core import watching
from amd_backend.core.tuning import ProblemClass
from amd_backend.core.watching import Launching
from amd_backend.core.winners import Winner
from amd_backend.devices.locks import Lock

_REGROWTH = 4
"""A class is tuned again by a problem that is this many times as large as its winner's."""


class Tuner:
    def __init__(self, again: bool, verbose: bool, jobs: int) -> None:
        self._again, self._verbose = again, verbose
        self._store, self._compilers, self._lock = Store(), Compilers(jobs), Lock()
        self._seen: set[object] = set()
        self._fresh: set[tuple[str, str]] = set()
        self._mentioned: set[str] = set()
        self.tuned = self.wrong = 0
        """The classes that it has stored, and the candidates whose results were wrong."""

    def __enter__(self) -> Self:
        watching.watchers.append(self._watch)
        watching.forget_plans()
        return self

    def __exit__(self, *error: object) -> None:
        watching.watchers.remove(self._watch)
        watching.forget_plans()
        self._compilers.close()
        if not (self._seen or any(error)):
            self._say("amd_backend: nothing was tuned, since none of its calls ran on a GPU")

    def _watch(self, call: Launching) -> None:
        key = call.op, call.device.target
        if key in self._seen or not call.device.target.model or Rig.is_capturing(call):
            return
        with self._lock:
            self._seen.add(key)
            self._tune(call)

    def _tune(self, call: Launching) -> None:
        op, target = call.op, call.device.target
        default = op.default_plan(target)
        kind, nbytes = op.problem_class(default), op.ports.nbytes
        if not default.steps or op.ports.has_empty:
            return
        if self._is_settled(op.winner_of(kind, target), (target.model, kind.name), nbytes >> 20):
            return self._leave(kind, "it has a winner, and `again` is not given")
        if nbytes < kind.min_bytes:
            return self._leave(kind, f"under {kind.min_bytes >> 20} MiB is too little to go by")
        if not Rig.fits(call):
            return self._leave(kind, "the GPU has no room for a copy of it")
        if self._verbose:
            print(f"{kind.name}: ", end="", file=sys.stderr, flush=True)
        start, rig = time.monotonic(), Rig(call, self._store.timing_alone)
        search = Search(
            op, kind, target, rig, lambda sources: self._compilers.fill(call.device, sources)
        )
        configuration, speedup = search.run()
        self._store.add(
            target.model, kind.name, Winner(configuration, nbytes >> 20, round(speedup, 3))
        )
        self._fresh.add((target.model, kind.name))
        self._mentioned.add(kind.name)
        watching.forget_plans()
        self.tuned, self.wrong = self.tuned + 1, self.wrong + len(search.wrong)
        gain = f", {speedup:.2f} times as fast" * (speedup > 1)
        self._say(f"{configuration}{gain} ({search.tried} plans, {time.monotonic() - start:.0f} s)")
        for each, error in search.unbuilt:
            self._say(f"  left out {each}: {str(error).splitlines()[0]}")
        for each in search.wrong:
            print(f"amd_backend: WRONG RESULT with {each} for {op!r}", file=sys.stderr)

    def _is_settled(self, known: Winner | None, key: tuple[str, str], mebibytes: int) -> bool:
        if known is None or (self._again and key not in self._fresh):
            return False
        return mebibytes < _REGROWTH * (known.mebibytes + 1)

    def _leave(self, kind: ProblemClass, reason: str) -> None:
        """A model has many problems of one class."""
        if kind.name not in self._mentioned:
            self._mentioned.add(kind.name)
            self._say(f"{kind.name}: left, since {reason}")

    def _say(self, text: str) -> None:
        if self._verbose:
            print(text, file=sys.stderr, flush=True)
