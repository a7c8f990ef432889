"""Each mode of the stress script passes, and fails on a planted fault."""

import argparse
import itertools
import json
import sys

import numpy as np
import pytest

from amd_backend.checking.harness import harness
from amd_backend.checking.problem import Problem
from amd_backend.checking.records import RECORDS_BY_NAME
from amd_backend.checking.trial import check, plan
from amd_backend.checking.values import HOSTILE
from amd_backend.core.executor import Executor
from amd_backend.core.function import Function
from amd_backend.devices.target import TARGETS
from tests.conftest import HOST_TARGETS, on_devices
from tests.support import ROOT, run_python
from tools.stressing import __main__ as stress
from tools.stressing import limits, problems, soak
from tools.stressing.run import Run

VARIANTS = {
    f"{r.name} {v}" for r in RECORDS_BY_NAME.values() for v in r.variants_on(TARGETS["gfx942"])
}


def a_run(device, count=1000, seed=0, shard=(0, 1)):
    options = argparse.Namespace(seed=seed, jobs=1, shard=shard, max_elements=200_000, seconds=None)
    return Run("random", device, count, options, [])


@pytest.fixture
def run_mode(capsys, monkeypatch):
    def run_mode(device, *arguments, status=0):
        common = [f"--device={device}", "--jobs=1", "--json", "--max-elements=5000"]
        monkeypatch.setattr(sys, "argv", ["stress.py", *common, *arguments])
        code, output = stress.main(), capsys.readouterr().out
        assert code == status, output
        return json.loads(output)

    return run_mode


@pytest.fixture
def small_huge(monkeypatch):
    monkeypatch.setattr(limits, "HUGE_ELEMENTS", 2**16)
    monkeypatch.setattr(limits, "_TILE_ELEMENTS", 2**14)
    monkeypatch.setattr(stress, "_NEED_A_GPU", {})


@pytest.fixture
def short_soak(monkeypatch):
    monkeypatch.setattr(soak, "WARM_UP_CALLS", 1200)
    monkeypatch.setattr(soak, "_CALLS_BETWEEN_READINGS", 100)


@pytest.mark.slow
def test_it_runs_as_a_script_for_a_time():
    output = run_python(ROOT / "scripts/stress.py", "--seconds=1", "--jobs=2", "--device=host")
    assert ", 0 failed, 0 skipped" in output
    assert "\n0 passed" not in output


def test_families_are_seeded_share_kernels_and_reach_every_variant(host):
    families = [problems.family(a_run(host), index, 10) for index in range(len(VARIANTS))]
    assert (
        families[3]
        == problems.family(a_run(host), 3, 10)
        != problems.family(a_run(host, seed=1), 3, 10)
    )
    reached, shapes = set(), set()
    for family in families:
        parsed = [Problem.parse(line) for line in family]
        executors = [plan(problem, host) for problem in parsed]
        assert len({executor.program.modules[0].source for executor in executors}) == 1
        reached.add(f"{parsed[0].primitive} {executors[0].plan.variant}")
        shapes |= {next(iter(executor.ports.layouts.values())).shape for executor in executors}
    assert reached == VARIANTS
    assert len(shapes) > 2 * len(families)


def test_shards_divide_the_problems(host):
    def lines(shard):
        return [line for _, f in problems.families(a_run(host, 22, shard=shard), 5) for line in f]

    assert sorted(lines((0, 2)) + lines((1, 2))) == sorted(lines((0, 1)))
    assert len(lines((0, 1))) == 22


@pytest.mark.parametrize("data", HOSTILE)
@pytest.mark.parametrize("record", RECORDS_BY_NAME.values(), ids=RECORDS_BY_NAME)
def test_hostile_data(device, record, data):
    assert check(Problem.parse(f"{record.samples[0]} data={data}"), device).ratio <= 1


@pytest.mark.slow
def test_random_problems(device, run_mode, monkeypatch):
    monkeypatch.setattr(problems, "FAMILY_SIZE", 4)
    count = 4 * len(VARIANTS)
    assert run_mode(device, f"--count={count}")["passed"] == count


@pytest.mark.parametrize("record", RECORDS_BY_NAME.values(), ids=RECORDS_BY_NAME)
def test_every_function_can_be_asked_for_too_much(host, record):
    with pytest.raises(MemoryError):
        record.call_on(np.broadcast_to(np.float32(1), (2**40, 16, 16)))


@pytest.mark.parametrize("mode", ["repeat", "threads", "oom", "graph"])
def test_mode(device, run_mode, mode):
    skips = (mode, device.kind) == ("graph", "host")
    data = run_mode(device, mode, "--count=10", status=2 if skips else 0)
    assert (data["passed"], data["skipped"]) == ((0, 1) if skips else (10, 0))


def test_an_exception_in_a_mode_is_not_a_wrong_result(host, run_mode, monkeypatch):
    monkeypatch.setattr(problems, "family", lambda *_: {}["key"])
    assert run_mode(host, status=2)["notes"] == ["stopped by KeyError: 'key'"]


@on_devices(slow=HOST_TARGETS)
def test_huge_in_miniature(device, run_mode, small_huge):
    assert run_mode(device, "huge")["passed"] == sum(
        len(r.tall_arguments) for r in RECORDS_BY_NAME.values()
    )


def test_huge_notices_a_last_element_left_unwritten(host, run_mode, small_huge, monkeypatch):
    execute = Executor.execute

    def forgetful(self, **arrays):
        execute(self, **arrays)
        if arrays["y"].size > limits.HUGE_ELEMENTS:
            arrays["y"].flat[-1] = np.nan

    monkeypatch.setattr(Executor, "execute", forgetful)
    assert "y is off" in run_mode(host, "huge", "--count=1", status=1)["failures"][0]["error"]


def test_repeat_notices_other_bits(host, run_mode, monkeypatch):
    execute, turns = Executor.execute, itertools.count()

    def unsteady(self, **arrays):
        execute(self, **arrays)
        if next(turns) == 3:
            y = arrays["y"]
            (y if isinstance(y, np.ndarray) else y.data)[...] = 7

    monkeypatch.setattr(Executor, "execute", unsteady)
    (failure,) = run_mode(host, "repeat", "--count=1", status=1)["failures"]
    assert "has other bits" in failure["error"]
    assert "scripts/stress.py repeat --device host --seed 0 --count 1 " in failure["replay"]


@pytest.mark.slow
def test_soak(host, run_mode, short_soak):
    assert run_mode(host, "soak", "--count=1600")["passed"] == 2


def leak_on_each_call(make, monkeypatch):
    leaked, run = [], Function.run
    monkeypatch.setattr(Function, "run", lambda *a: leaked.append(make()) or run(*a))


@pytest.mark.slow
def test_soak_notices_a_leak(host, run_mode, short_soak, monkeypatch):
    monkeypatch.setattr(soak, "WARM_UP_CALLS", 100)
    leak_on_each_call(lambda: b"x" * 200_000, monkeypatch)
    assert (
        "host memory went from"
        in run_mode(host, "soak", "--count=300", status=1)["failures"][0]["error"]
    )


def test_soak_notices_a_leak_on_the_device(gpu, run_mode, short_soak, monkeypatch):
    monkeypatch.setattr(soak, "WARM_UP_CALLS", 100)
    leak_on_each_call(lambda: harness(gpu).buffer(200_000), monkeypatch)
    failures = run_mode(gpu, "soak", "--count=300", status=1)["failures"]
    assert any("device memory went from" in failure["error"] for failure in failures)
