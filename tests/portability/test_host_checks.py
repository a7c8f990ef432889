"""Every sample in other lane orders and under sanitizers, and faults that these catch."""

from pathlib import Path

import pytest

from amd_backend import BackendError
from amd_backend.checking.records import RECORDS_BY_NAME
from amd_backend.checking.trial import Trial, WrongResultError
from amd_backend.devices.host import LANE_ORDERS, Emulation, HostDevice
from amd_backend.devices.target import TARGETS
from tests.conftest import HOST_TARGETS
from tests.portability.planted import FAULTS
from tests.support import ROOT, missing, run_python
from tools.sanitize import host_environment

pytestmark = pytest.mark.portability
every_primitive = pytest.mark.parametrize("record", RECORDS_BY_NAME.values(), ids=RECORDS_BY_NAME)
both_wave_sizes = pytest.mark.parametrize("architecture", HOST_TARGETS.values(), ids=HOST_TARGETS)


def verified_bits(problem, device):
    trial = Trial(problem, device)
    trial.verify()
    return trial.bits()


@every_primitive
@both_wave_sizes
def test_the_order_of_lanes_changes_no_bit(record, architecture):
    forward, *others = (HostDevice(TARGETS[architecture], Emulation(o)) for o in LANE_ORDERS)
    for problem in record.samples:
        bits = verified_bits(problem, forward)
        for device in others:
            trial = Trial(problem, device)
            trial.execute()
            assert trial.bits() == bits, problem


def test_the_portable_fibers_give_the_same_bits():
    problem = RECORDS_BY_NAME["layer_norm_backward"].samples[0]
    emulations = Emulation(), Emulation(flags=("-DPORTABLE_FIBERS",))
    fast, portable = (verified_bits(problem, HostDevice(TARGETS["gfx942"], e)) for e in emulations)
    assert fast == portable


@pytest.fixture
def sanitizers():
    return host_environment() or missing("a compiler with libasan")


@every_primitive
@both_wave_sizes
def test_clean_under_asan_and_ubsan(sanitizers, record, architecture):
    script = ROOT / "tools/sanitize.py"
    output = run_python(
        script,
        "host",
        "--primitive",
        record.name,
        "--random=2",
        AMD_BACKEND_HOST_TARGET=architecture,
    )
    assert f"{len(record.samples) + 2} problems ran" in output


def run_planted(name, architecture="gfx942", order="forward"):
    fault = FAULTS[name]
    return Trial(fault.problem, fault.device(architecture, Emulation(order))).verify()


@pytest.mark.parametrize("order", LANE_ORDERS)
def test_a_missing_barrier_is_caught(order):
    """Lanes that read different sums may also disagree on whether to rescale them."""
    with pytest.raises((WrongResultError, BackendError), match=r"is off by|missed a shuffle"):
        run_planted("missing barrier", order=order)


@pytest.mark.parametrize("order", ["reversed", "shuffled"])
def test_a_race_that_the_forward_order_hides_is_caught(order):
    assert run_planted("one-sided race").ratio <= 1
    with pytest.raises(WrongResultError):
        run_planted("one-sided race", order=order)


def test_a_divergent_barrier_is_caught():
    with pytest.raises(BackendError, match="missed a barrier"):
        run_planted("divergent barrier")


def test_a_hard_coded_32_is_caught_at_wave_64():
    assert run_planted("hard-coded 32", "gfx1100").ratio <= 1
    with pytest.raises(WrongResultError):
        run_planted("hard-coded 32", "gfx942")


@pytest.mark.parametrize(
    ("name", "report"),
    [("read past the end", "heap-buffer-overflow"), ("misaligned vector", "misaligned address")],
)
def test_a_bad_access_is_caught(sanitizers, name, report):
    script = Path(__file__).with_name("planted.py")
    assert report in run_python(script, name, status=1, **sanitizers)
