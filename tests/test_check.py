"""amd-backend check, and the runner under it."""

import json
import os
import shlex
import signal

import pytest

from amd_backend.checking import runner, trial
from amd_backend.checking.records import PRIMITIVES, all_samples
from amd_backend.checking.tolerance import Error
from amd_backend.cli import main

BATCH = "--runtime-dim-mask=0,63 8 16 24 32 40 --oflag=s8s8_comp:1 8"


@pytest.fixture
def batch(tmp_path):
    (tmp_path / "batch").write_text(BATCH)
    return ["check", "--device=host", "--batch", str(tmp_path / "batch"), "--driver=reorder"]


def report(capsys, *arguments, status=0):
    assert main([*arguments, "--json"]) == status
    return json.loads(capsys.readouterr().out)


@pytest.mark.slow
def test_the_self_test_reaches_every_variant(host, capsys):
    data = report(capsys, "check", "--device=host", "--jobs=1")
    assert (data["passed"], data["failed"]) == (len(all_samples()), 0)
    assert set(data["variants"]) == {
        f"{r.name} {v.__name__}" for r in PRIMITIVES.values() for v in r.variants
    }


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_batch_counts_passes_and_skips(host, capsys, batch, jobs):
    assert main([*batch, f"--jobs={jobs}"]) == 0
    output = capsys.readouterr().out
    assert "2  skipped: int8 compensation" in output
    assert output.endswith("10 passed, 0 failed, 2 skipped\n")
    assert all(word in output for word in ("amd-backend 0.", "numpy", "device: host"))


def test_shards_and_samples(host, capsys, batch):
    shards = [report(capsys, *batch, "--jobs=1", f"--shard={i}/5") for i in range(1, 6)]
    assert [sum(data[key] for data in shards) for key in ("passed", "skipped")] == [10, 2]
    data = report(capsys, *batch, "--jobs=1", "--sample=3", "--seed=4")
    assert data["passed"] + data["skipped"] == 3


def test_a_failure_prints_the_command_that_replays_it(host, capsys, monkeypatch):
    line = "reorder x=f32:9 post_ops=relu(0.5) seed=7 data=nan"
    with monkeypatch.context() as patch:
        patch.setattr(trial, "measure", lambda *_: Error(1.0, 2.0))
        (failure,) = report(capsys, "check", "--device=host", "--problem", line, status=1)[
            "failures"
        ]
    setting, program, *arguments = shlex.split(failure["replay"])
    assert (setting, program, arguments[-1]) == (
        "AMD_BACKEND_HOST_TARGET=gfx942",
        "amd-backend",
        line,
    )
    assert report(capsys, *arguments)["passed"] == 1


def test_a_refusal_is_a_failure(host, capsys):
    data = report(
        capsys, "check", "--device=host", "--problem", "reorder x=f32:9 layout=ab", status=1
    )
    assert "a tag for 2 axes" in data["failures"][0]["error"]


def test_a_terminal_gets_a_progress_bar(host, capsys, batch, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    main([*batch, "--jobs=1"])
    assert f"[{'#' * 30}] 5/5" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--driver=bnorm"], "go together"),
        (["--batch=absent", "--driver=bnorm"], "cannot read absent"),
        (["--batch", os.devnull, "--driver=bnorm"], "has no problems"),
        (["--problem", "softmin x=f32:3"], "'softmin' is not one of"),
        (["--problem", "reorder x"], "must be name=value"),
        (["--problem", "reorder x=f32:3 data=odd"], "data is 'odd'"),
    ],
)
def test_bad_arguments(host, capsys, arguments, message):
    assert main(["check", "--device=host", *arguments]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("argument", ["--shard=0/2", "--shard=3/2", "--jobs=0", "--sample=-1"])
def test_bad_numbers(capsys, argument):
    with pytest.raises(SystemExit, match="2"):
        main(["check", argument])
    assert "must be" in capsys.readouterr().err


class Fatal(str):
    """A line that kills the process which receives it."""

    def __reduce__(self):
        return signal.raise_signal, (signal.SIGKILL,)


def test_a_crash_is_pinned_on_its_problem(host):
    lines = [f"reorder x=f32:{n}" for n in range(8, 16)]
    lines[3] = Fatal(lines[3])
    verdicts = list(runner.run([lines[:2], lines[2:5], lines[5:]], host, jobs=2))
    assert sorted(verdict.line for verdict in verdicts) == sorted(lines)
    assert [verdict.line for verdict in verdicts if verdict.failure] == [lines[3]]
