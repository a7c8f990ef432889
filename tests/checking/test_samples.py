"""Every primitive's sample problems, against float64, by function and by executor."""

import copy
import dataclasses
import random

import pytest

from amd_backend.checking.records import RECORDS_BY_NAME, all_samples
from amd_backend.checking.trial import Trial, check, plan
from amd_backend.core import plan as planning
from amd_backend.core import winners
from amd_backend.core.tuning import CHOICES, Configuration, tuned
from amd_backend.core.winners import Winner
from amd_backend.devices.gpu import FILL_SOURCE
from amd_backend.devices.source import KERNEL_ROOT, expand, kernel_names
from tests.conftest import HOST_TARGETS, on_devices


@pytest.mark.parametrize("problem", all_samples(), ids=str)
@on_devices(slow=())
def test_sample(problem, device):
    assert check(problem, device).ratio <= 1


@pytest.mark.parametrize("record", RECORDS_BY_NAME.values(), ids=RECORDS_BY_NAME)
@on_devices(slow=())
def test_samples_reach_every_variant(record, device):
    reached = {plan(problem, device).plan.variant for problem in record.samples}
    assert reached == set(record.variants_on(device.target))


@on_devices(slow=())
def test_samples_launch_every_kernel(device):
    executors = [plan(problem, device) for problem in all_samples()]
    plans = [step for executor in executors for step in executor.plan.kernels]
    launched = {(p.file, kernel) for p in plans for kernel, _ in p.grid(device.target)}
    files = [path.relative_to(KERNEL_ROOT).as_posix() for path in KERNEL_ROOT.rglob("*.hip")]
    launched.add((FILL_SOURCE.file, "fill_words"))  # which a device launches, on ROCm 7.0
    assert launched == {(file, kernel) for file in files for kernel in kernel_names(expand(file))}


@pytest.mark.parametrize("problem", all_samples(), ids=str)
@on_devices(slow=HOST_TARGETS)
def test_sample_with_few_blocks(problem, device):
    """Each block takes many tiles and each tile many rounds, as on inputs of gigabytes."""
    small = copy.copy(device)
    small.target = dataclasses.replace(device.target, compute_units=1, max_blocks=2)
    trial = Trial(problem, small)
    assert trial.verify().ratio <= 1
    trial.verify_guards()


@pytest.mark.parametrize("record", RECORDS_BY_NAME.values(), ids=RECORDS_BY_NAME)
@on_devices(slow=HOST_TARGETS)
def test_every_variant_with_64_bit_indices(record, device, monkeypatch):
    monkeypatch.setattr(planning, "INDEX_LIMIT", 0)
    for problem in {plan(p, device).plan.variant: p for p in record.samples}.values():
        trial = Trial(problem, device)
        assert "using Index = s64" in trial.executor.program.modules[0].source.constants
        assert trial.verify().ratio <= 1


@pytest.mark.parametrize("record", RECORDS_BY_NAME.values(), ids=RECORDS_BY_NAME)
@on_devices(slow=HOST_TARGETS)
def test_every_variant_in_settings_that_tuning_may_choose(record, device):
    """Each setting is away from its default, in a mix that the record's name seeds."""
    dice, other = random.Random(record.name), copy.copy(device)
    others = {name: dice.choice(values[1:]) for name, values in CHOICES.items() if values[1:]}
    other.target = tuned(device.target, **others)
    for problem in {plan(p, device).plan.variant: p for p in record.samples}.values():
        trial = Trial(problem, other)
        assert trial.verify().ratio <= 1
        trial.verify_guards()


@pytest.mark.parametrize("record", RECORDS_BY_NAME.values(), ids=RECORDS_BY_NAME)
@on_devices(slow=HOST_TARGETS)
def test_every_variant_that_tuning_may_start_from(record, device, monkeypatch):
    """A variant must decline what it cannot do, without counting on those before it."""
    problem = record.samples[0]
    executor = plan(problem, device)
    op, default = executor.op, executor.plan
    starts = op.problem_class(default).variants or op.variant_names
    for start in (
        starts[starts.index(default.variant) + 1 :] if default.variant in starts else starts
    ):
        chosen = {op.problem_class(default).name: Winner(Configuration(start), 0, 1)}
        monkeypatch.setattr(winners, "of_model", lambda model, chosen=chosen: chosen)
        trial = Trial(problem, copy.copy(device))
        assert trial.executor.plan.tuning.startswith(start)
        assert trial.verify().ratio <= 1
