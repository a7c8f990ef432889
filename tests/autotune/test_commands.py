"""`amd-backend tune` and `amd-backend bench`."""

import pytest

from amd_backend.autotune import search
from amd_backend.checking.problem import Problem, read_problems
from amd_backend.cli import bench, main, tune
from amd_backend.core import winners
from tests.autotune.conftest import MODEL
from tests.support import plan

LINE = "layer_norm_backward x=f32:40x1000"


@pytest.fixture
def stand_in(named, clock, monkeypatch):
    monkeypatch.setattr(tune, "gpu_named", lambda name: named)
    monkeypatch.setattr(search, "CHOICES", {})
    return clock


def test_tune_takes_lines_and_files_and_shows_its_progress(stand_in, tmp_path, capsys):
    (lines := tmp_path / "lines.txt").write_bytes(b"\xef\xbb\xbf# mine\r\nsoftmax x=f32:9x70\r\n")
    assert main(["tune", LINE, "--file", str(lines), "--jobs", "1"]) == 0
    out, err = capsys.readouterr()
    assert f"[1/2] {LINE}\nlayer norm, 32 bits, rows of up to 1024: the defaults (2 plans" in err
    assert "Tuned 3 classes" in out
    assert main(["info"]) == 0
    assert f"{MODEL}: 3 classes" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([LINE, "softmax x=f32:4x4 axis=5"], "axis=5' is not a problem line: axis is 5"),
        (["--file", "missing.txt"], "cannot read problems from missing.txt"),
    ],
)
def test_tune_refuses_bad_input_before_it_times(stand_in, capsys, arguments, message):
    assert main(["tune", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert not stand_in.readings


@pytest.mark.parametrize("command", ["tune", "bench"])
def test_the_host_cannot_be_timed(file, capsys, command):
    pytest.importorskip("torch")
    assert main([command, "--device", "host"]) == 2
    assert "only a GPU can be timed" in capsys.readouterr().err


def test_each_common_problem_brings_a_class_of_its_own(host):
    executors = [plan(problem.line, host) for problem in read_problems(tune._COMMON)]
    assert len({each.op.problem_class(each.plan) for each in executors}) == len(executors) > 30


def test_pytorch_has_each_of_benchs_cases(host):
    pytest.importorskip("torch")
    from amd_backend.peers.stock import stock_peer

    for problem in read_problems(bench._CASES):
        assert stock_peer(problem).takes(problem)
        assert plan(problem.line, host).plan.steps


def test_benchs_report(named, monkeypatch):
    monkeypatch.setattr(named, "runtime_version", "HIP 7.2 in /home/me/lib.so", raising=False)
    rows = [bench.Row(Problem.parse("softmax x=f32:4x4"), 2e-6, t, 0.5, 9) for t in (4e-6, 16e-6)]
    text = "\n".join(bench.report(named, rows, ["Cannot write /home/me/.cache/x.so."]))
    assert "| `softmax x=f32:4x4` | 2.0 | 16.0 | 8.00 | 0.50 | 9.00 |" in text
    assert "speed-ups is 4.00" in text
    assert MODEL in text
    assert "/home" not in text


def test_bench_on_a_real_clock(gpu, file, tmp_path, monkeypatch, capsys):
    pytest.importorskip("torch")
    (cases := tmp_path / "cases.txt").write_text("softmax x=bf16:512x1024")
    monkeypatch.setattr(bench, "_CASES", cases)
    assert main(["bench"]) == 0
    assert "The geometric mean of the 1 speed-ups" in capsys.readouterr().out
    assert not winners.read(file)
