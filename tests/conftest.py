"""A test that takes `device` runs on the host at both wave sizes, and on a GPU if there is one.

Its run at wave 32 is marked slow, unless `on_devices` says otherwise.
"""

import os
from unittest import mock

import pytest

from amd_backend import BackendError
from amd_backend.core import winners
from amd_backend.devices import HOST_TARGET_VARIABLE, gpu_device, host_device

HOST_TARGETS = {"wave64": "gfx942", "wave32": "gfx1100"}


def _devices(slow):
    names = (*HOST_TARGETS, "gpu")
    return [pytest.param(name, marks=[pytest.mark.slow] * (name in slow)) for name in names]


def on_devices(*, slow):
    """For a test that takes `device`: those of its runs that scripts/test leaves to CI."""
    return pytest.mark.parametrize("device", _devices(slow), indirect=True)


@pytest.fixture(autouse=True, scope="session")
def _without_the_users_tuning(tmp_path_factory):
    with mock.patch.dict(
        os.environ, {winners.VARIABLE: str(tmp_path_factory.mktemp("tuning") / "none")}
    ):
        yield


def _gpu_or_skip(library=None):
    try:
        return gpu_device(library=library)
    except BackendError as error:
        pytest.skip(f"no GPU: {str(error).partition('.')[0]}")


@pytest.fixture(scope="session")
def any_gpu():
    return _gpu_or_skip()


@pytest.fixture(scope="session")
def cupy_gpu():
    return _gpu_or_skip("cupy")


@pytest.fixture(params=_devices(slow=["wave32"]))
def device(request, monkeypatch):
    if request.param == "gpu":
        return request.getfixturevalue("any_gpu")
    monkeypatch.setenv(HOST_TARGET_VARIABLE, HOST_TARGETS[request.param])
    return host_device()


@pytest.fixture(params=["gpu"])
def gpu(any_gpu):
    """The parameter puts "gpu" in the test's name, for `-k gpu`."""
    return any_gpu


@pytest.fixture
def host(monkeypatch):
    monkeypatch.delenv(HOST_TARGET_VARIABLE, raising=False)
    return host_device()
