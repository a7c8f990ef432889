"""The host stands in for a GPU here, with a model's name and a clock that the test supplies."""

import dataclasses
from types import SimpleNamespace

import pytest

from amd_backend.autotune.rig import Rig
from amd_backend.core import watching, winners
from amd_backend.loops.reductions import reduction

MODEL = "Imitation (gfx942)"


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv(winners.VARIABLE, str(path := tmp_path / "folder" / "tuning.json"))
    watching.forget_plans()
    yield path
    watching.forget_plans()


@pytest.fixture
def named(host, file, monkeypatch):
    monkeypatch.setattr(host, "target", dataclasses.replace(host.target, model=MODEL))
    monkeypatch.setattr(reduction, "_MIN_TUNED_ROWS_BYTES", 1000)
    return host


@pytest.fixture
def clock(named, monkeypatch):
    """Set its `cost`, a function of a plan's last kernels. `readings` counts its uses."""
    found = SimpleNamespace(readings=0, cost=lambda step: 1)

    def seconds(rig, program):
        found.readings += 1
        return found.cost(program.plan.kernels[-1])

    monkeypatch.setattr(Rig, "seconds", seconds)
    return found


def in_a_new_process():
    winners.in_force.cache_clear()
    watching.forget_plans()
