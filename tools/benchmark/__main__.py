"""Times amd_backend on a GPU, beside a plain copy and other libraries. See docs/performance.md."""

import argparse
import gc
import importlib
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from amd_backend import BackendError
from amd_backend.checking.problem import Problem, brief
from amd_backend.devices import GpuDevice, gpu_device
from tools.benchmark import (
    Series,
    awkward,
    convolutions,
    families,
    matching,
    peers,
    products,
    reason,
    results,
    tables,
    warm,
)
from tools.benchmark.host_time import host_times
from tools.benchmark.measure import time_case, time_convolution, time_product, time_unchecked
from tools.benchmark.options import make_parser, refuse_conflicts
from tools.benchmark.recovery import recoveries
from tools.benchmark.results import Results, Row
from tools.benchmark.rnns import rnns, time_rnn
from tools.benchmark.sweep import sweep_problems


class Run:
    """Gathers results, and keeps the JSON file up to date."""

    def __init__(self, gpu: GpuDevice, options: argparse.Namespace) -> None:
        self.gpu, self.options = gpu, options
        self.results = results.blank(gpu.product, gpu.kind)
        self.results["versions"] = results.versions()

    def cases(self, groups: Series, peer_names: list[str]) -> None:
        chosen = {name: peers.load(name) for name in peer_names}
        if self.options.jobs:
            warm.warm(warm.case_tasks(_flat(groups), chosen), self.gpu, self.options.jobs)
        if "compile" in chosen:
            # A global `torch` here would enter its cache keys, which then differ from the workers'.
            import torch._inductor.compile_fx  # noqa: F401
        gc.freeze()  # each case starts with a collection, which need not search the libraries
        names = ["ours", *chosen]
        print(f"{self.gpu.product}. Times are multiples of the copy's.\n")
        print(f"{'copy, us':>16}" + "".join(f"{name:>8}" for name in names), flush=True)
        for progress, family, row in self._each(groups, lambda p: time_case(p, self.gpu, chosen)):
            self.add("rows", {"family": family} | row)
            ratios = "".join(f"{tables.ratio(row, name):>8}" for name in names)
            print(f"{progress}{row['copy']:9.1f}{ratios}  {brief(row['problem'])}", flush=True)
            for name, why in row.get("failures", {}).items():
                print(f"{'':9}{name}: {why}", flush=True)

    def sweep(self, groups: Series) -> None:
        if self.options.jobs:
            warm.warm(warm.kernel_tasks(_flat(groups), self.gpu), self.gpu, self.options.jobs)
        for progress, series, row in self._each(groups, lambda p: time_unchecked(p, self.gpu)):
            self.add("sweep", {"series": series} | row)
            if row["problem"] == groups[series][-1].line:
                print(f"{progress}  {series}", flush=True)

    def products(self, groups: Series, with_torch: bool) -> None:
        peer = importlib.import_module("amd_backend.peers.matmul").PEER if with_torch else None
        if self.options.jobs:
            warm.warm(warm.kernel_tasks(_flat(groups), self.gpu), self.gpu, self.options.jobs)
        gc.freeze()
        for progress, family, row in self._each(groups, lambda p: time_product(p, self.gpu, peer)):
            self.add("products", {"family": family} | row)
            print(f"{progress}{row['ours']:9.1f} us  {brief(row['problem'])}", flush=True)

    def convolutions(self, groups: Series, with_torch: bool) -> None:
        chosen = (
            importlib.import_module("amd_backend.peers.convolution").PEERS if with_torch else {}
        )
        if self.options.jobs:
            warm.warm(warm.kernel_tasks(_flat(groups), self.gpu), self.gpu, self.options.jobs)
        if with_torch and not self.options.match:
            for row in importlib.import_module("tools.benchmark.new_sizes").first_calls():
                self.add("new_sizes", row)
        gc.freeze()
        measure = partial(time_convolution, gpu=self.gpu, peers=chosen)
        for progress, family, row in self._each(groups, measure):
            self.add("convolutions", {"family": family} | row)
            print(f"{progress}{row['ours']:9.1f} us  {brief(row['problem'])}", flush=True)
            for name, why in row.get("failures", {}).items():
                print(f"{'':9}{name}: {why}", flush=True)

    def rnns(self, groups: Series, with_torch: bool) -> None:
        if self.options.jobs:
            warm.warm(warm.kernel_tasks(_flat(groups), self.gpu), self.gpu, self.options.jobs)
        for progress, family, row in self._each(
            groups, lambda p: time_rnn(p, self.gpu, with_torch)
        ):
            self.add("rnns", {"family": family} | row)
            print(f"{progress}{row['ours']:9.1f} us  {brief(row['problem'])}", flush=True)

    def host_time(self, with_torch: bool) -> None:
        for row in host_times(self.gpu, with_torch):
            self.add("host_time", row)

    def models(self, names: list[str]) -> None:
        from tools.benchmark.model_steps import model_steps

        for row in model_steps(names):
            self.add("models", row)
            print(f"{row['time'] / 1000:8.1f} ms  {row['model']}: {row['conversion']}", flush=True)

    def add(self, section: str, row: Row) -> None:
        self.results[section].append(row)
        if self.options.json:
            results.write(self.results, self.options.json)

    def _each(
        self, groups: Series, measure: Callable[[Problem], Row]
    ) -> Iterator[tuple[str, str, Row]]:
        """The progress, the group and the row of each problem that we do not fail on."""
        named = [(name, problem) for name, problems in groups.items() for problem in problems]
        for number, (name, problem) in enumerate(named, start=1):
            progress = f"{number:3}/{len(named):<3}"
            try:
                row = measure(problem)
            except Exception as error:  # the remaining cases are still worth their time
                self.add("errors", {"problem": problem.line, "reason": reason(error)})
                print(f"{progress}  FAILED {brief(problem)}: {reason(error)}", flush=True)
            else:
                yield progress, name, row


def _flat(groups: Series) -> list[Problem]:
    return [problem for problems in groups.values() for problem in problems]


def choose_peers(options: argparse.Namespace, gpu: GpuDevice) -> list[str]:
    if options.no_peers or options.sweep or options.models or options.recovery:
        return []
    names = (
        ["torch"]
        if options.products or options.convolutions or options.rnns
        else options.peers or peers.PACKAGES
    )
    obstacles = {name: peers.obstacle(name, gpu) for name in names}
    for name, obstacle in obstacles.items():
        if obstacle and options.peers:
            raise ValueError(f"--peers names {name}, but {obstacle}")
        if obstacle:
            print(f"Leaving out {name}: {obstacle}.")
    return [name for name, obstacle in obstacles.items() if not obstacle]


def present(outcome: Results, chart: Path | None, every_case: bool) -> None:
    if chart and outcome["rows"]:
        from tools.benchmark.chart import draw

        draw(outcome, chart)
    print(tables.report(outcome, every_case))


def main(arguments: list[str] | None = None) -> int:
    parser = make_parser(__doc__)
    options = parser.parse_args(arguments)
    try:
        refuse_conflicts(options)
        if options.report:
            stored = results.read(options.report)
            if options.chart and not stored["rows"]:
                raise ValueError(f"{options.report} has no cases for --chart to draw")
            present(stored, options.chart, every_case=True)
            return 0
        if options.models:
            from tools.benchmark.models import matching_models

            models = matching_models(options.match)
        else:
            sources = {
                "awkward": awkward,
                "sweep": sweep_problems,
                "products": products,
                "convolutions": convolutions,
                "rnns": rnns,
            }
            source = next(
                (each for mode, each in sources.items() if getattr(options, mode)), families
            )
            groups = matching(source(), options.match)
        run = Run(gpu_device(library=options.library), options)
        peer_names = choose_peers(options, run.gpu)
    except re.error as error:
        parser.error(f"--match is not a regular expression: {error}")
    except (OSError, ValueError, BackendError) as error:
        parser.error(str(error))

    if options.sweep:
        run.sweep(groups)
    elif options.products:
        run.products(groups, with_torch=bool(peer_names))
    elif options.convolutions:
        run.convolutions(groups, with_torch=bool(peer_names))
    elif options.rnns:
        run.rnns(groups, with_torch=bool(peer_names))
    elif options.recovery:
        for row in recoveries(run.gpu, options.jobs or 1):
            run.add("recovery", row)
    elif options.models:
        run.models(models)
    else:
        if not options.host_time:
            run.cases(groups, peer_names)
        if not (options.match or options.awkward):
            run.host_time(with_torch="torch" in peer_names)
    print()
    present(run.results, options.chart, every_case=False)
    return 1 if run.results["errors"] else 0


if __name__ == "__main__":
    sys.exit(main())
