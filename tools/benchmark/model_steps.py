"""Times steps of whole models, with the host's part."""

import contextlib
import copy
import gc
import statistics
import time
from collections.abc import Iterable, Iterator

import torch

from amd_backend.torch import convert, enable
from tools.benchmark.models import MODELS, Workload
from tools.benchmark.results import Row

WARM_UP_STEPS, STEPS, TURNS = 2, 11, 3


class _Contender:
    """A copy of a model, which runs in one of the ways."""

    def __init__(self, workload: Workload, way: str) -> None:
        before = torch.cuda.memory_allocated()
        self._workload, self._way, self._model = workload, way, copy.deepcopy(workload.model)
        self._weights = torch.cuda.memory_allocated() - before
        if way == "converted" or "fused" in way:
            convert(self._model, fuse="fused" in way, verbose=False)
        self._optimizer = torch.optim.SGD(self._model.parameters(), 1e-4)
        self._run = torch.compile(self._model) if "compiled" in way else self._model

    def _step(self) -> float:
        """Gives the microseconds."""
        start = time.perf_counter()
        with torch.autocast("cuda", torch.bfloat16, enabled=self._workload.autocast):
            loss = self._workload.loss(self._run)
        if self._model.training:
            loss.backward()
            self._optimizer.step()
            self._optimizer.zero_grad()
        torch.cuda.synchronize()
        self._loss = loss.detach()
        return 1e6 * (time.perf_counter() - start)

    def turn(self) -> Row:
        """The median time, the peak bytes and the last loss."""
        torch.manual_seed(0)
        torch.backends.cudnn.enabled = "vendor off" not in self._way
        with enable() if "enabled" in self._way else contextlib.nullcontext():
            for _ in range(WARM_UP_STEPS):
                self._step()
            others = torch.cuda.memory_allocated() - self._weights
            torch.cuda.reset_peak_memory_stats()
            median = round(statistics.median([self._step() for _ in range(STEPS)]))
        memory = torch.cuda.max_memory_allocated() - others
        return {"time": median, "memory": memory, "loss": self._loss.item()}


def model_steps(names: Iterable[str]) -> Iterator[Row]:
    torch.backends.cudnn.benchmark = True
    for name in names:
        gc.collect()
        torch.cuda.empty_cache()
        yield from _rows(name)


def _rows(name: str) -> Iterator[Row]:
    """The ways take turns, and each keeps its best."""
    make, ways = MODELS[name]
    torch.manual_seed(0)
    with torch.device("cuda"):
        workload = make()
    contenders = {way: _Contender(workload, way) for way in ways}
    turns = [{way: each.turn() for way, each in contenders.items()} for _ in range(TURNS)]
    for way in ways:
        if not abs(turns[0][way]["loss"] / turns[0][ways[0]]["loss"] - 1) < 0.02:
            raise AssertionError(f"{name} has another loss when {way}: {turns[0]}")
        best = min((turn[way] for turn in turns), key=lambda row: row["time"])
        yield {"model": name, "conversion": way, **best}
