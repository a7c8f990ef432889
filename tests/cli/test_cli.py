import pytest

from amd_backend.checking import trial
from amd_backend.checking.tolerance import Error
from amd_backend.cli import main


def test_demo(device, capsys):
    assert main(["demo", "--device", device.kind]) == 0
    output = capsys.readouterr().out
    assert device.target.architecture in output
    assert all(name in output for name in ("batch_norm_backward", "layer_norm_forward", "reorder"))
    assert ("GB/s" in output) == (device.kind != "host")


def test_demo_fails_on_a_wrong_result(host, capsys, monkeypatch):
    monkeypatch.setattr(trial, "measure", lambda *_: Error(1.0, 2.0))
    assert main(["demo", "--device", "host"]) == 1
    assert "WRONG" in capsys.readouterr().out


def test_demo_that_cannot_run_is_not_wrong(host, capsys, monkeypatch):
    monkeypatch.setattr(trial, "measure", lambda *_: bytearray(2**62))
    assert main(["demo", "--device", "host"]) == 2
    assert "MemoryError" in capsys.readouterr().err


def test_info(device, capsys):
    assert main(["info"]) == 0
    output = capsys.readouterr().out
    assert device.summary in output
    assert all(word in output for word in ("numpy", "ml_dtypes", "host kernels"))


@pytest.mark.parametrize(
    ("variable", "value", "remedy"),
    [
        ("CXX", "no-such-compiler", '"compiler" extra'),
        ("AMD_BACKEND_HOST_TARGET", "gfx0", "gfx1100"),
    ],
)
def test_info_gives_remedies(capsys, monkeypatch, variable, value, remedy):
    monkeypatch.setenv(variable, value)
    assert main(["info"]) == 0
    assert remedy in capsys.readouterr().out


def test_a_bad_device_is_one_line(capsys):
    assert main(["demo", "--device", "tpu"]) == 2
    assert capsys.readouterr().err.startswith("amd-backend: device is 'tpu'")
