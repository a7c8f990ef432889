"""amd-backend check, and the runner under it."""

import json
import os
import shlex
import signal
import time

import pytest

from amd_backend.checking import runner, trial
from amd_backend.checking.capacity import Capacity
from amd_backend.checking.records import RECORDS_BY_NAME, all_samples
from amd_backend.checking.tolerance import Error
from amd_backend.cli import check, main
from tests.support import finish, start_python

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
        f"{r.name} {v}" for r in RECORDS_BY_NAME.values() for v in r.variants_on(host.target)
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


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("reorder x=f32:9 layout=ab", "a tag for 2 axes"),
        ("softmax x=f32:9 axes=0", "axes"),
        ("reorder x=f32:1099511627776x1024", "too large"),
    ],
)
def test_what_cannot_run_is_not_a_wrong_result(host, capsys, line, message):
    data = report(capsys, "check", "--device=host", "--problem", line, status=2)
    assert (data["failed"], data["failures"], data["could_not_run"]) == (0, [], 1)
    assert message in data["errors"][0]["error"]


@pytest.mark.parametrize(
    ("errors", "status", "ending"),
    [
        ([OSError()], 2, "8 passed, 0 failed, 2 skipped, 2 could not run"),
        ([OSError(), trial.WrongResultError("y")], 1, "2 failed, 2 skipped, 2 could not run"),
        ([KeyboardInterrupt()], 130, "0 failed, 2 skipped: nothing was checked"),
        ([trial.WrongResultError("y"), KeyboardInterrupt()], 1, "0 passed, 2 failed, 2 skipped"),
    ],
)
def test_a_wrong_result_outranks_the_rest(host, capsys, batch, monkeypatch, errors, status, ending):
    waiting = list(errors)

    def verify_guards(self):
        if waiting:
            raise waiting.pop(0)

    monkeypatch.setattr(trial.Trial, "verify_guards", verify_guards)
    assert main([*batch, "--jobs=1"]) == status
    assert capsys.readouterr().out.endswith(f"{ending}\n")


@pytest.mark.parametrize("shard", ["1/100", "6/6"], ids=["empty", "all skipped"])
def test_checking_nothing_is_no_success(host, capsys, batch, shard):
    assert report(capsys, *batch, f"--shard={shard}", status=2)["passed"] == 0


def test_an_unforeseen_exception_is_not_a_wrong_result(host, capsys, monkeypatch):
    monkeypatch.setattr(check, "all_samples", lambda: {}["key"])
    assert main(["check", "--device=host"]) == 2
    assert "KeyError" in capsys.readouterr().err


def test_a_batch_goes_on_past_what_is_beyond_us(host, capsys, batch, tmp_path, monkeypatch):
    monkeypatch.setattr(Capacity, "of", lambda device: Capacity(host=2**30, device=2**12))
    (tmp_path / "batch").write_text("1000000000 800 64 --strides=:0 8")  # 64 has to run alone
    assert main([*batch, "--jobs=2", "--json"]) == 0
    output, progress = capsys.readouterr()
    assert "COULD NOT RUN" not in progress
    data = json.loads(output)
    too_large, refused = data["skip_reasons"].items()
    assert (data["passed"], too_large[1], refused[1]) == (1, 2, 1)
    assert "memory" in too_large[0]
    assert refused[0].startswith("refused: out")


@pytest.mark.parametrize("whole_group", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_ctrl_c_stops_the_workers_and_leaves_nothing_behind(batch, tmp_path, whole_group):
    compiler, cache = tmp_path / "compiler", tmp_path / "cache"
    compiler.write_text(f'[ "$1" = --version ] && exit; touch {tmp_path}/pid$$; exec sleep 60')
    program = (  # a shell's background job starts with Ctrl-C ignored
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "import os, amd_backend.cli as c; os.setsid(); raise SystemExit(c.main())"
    )
    process = start_python(
        "-c", program, *batch, "--jobs=2", CXX=f"sh {compiler}", AMD_BACKEND_CACHE_DIR=cache
    )
    while len(compilers := list(tmp_path.glob("pid*"))) < 2 and process.poll() is None:
        time.sleep(0.01)
    start = time.monotonic()
    (os.killpg if whole_group else os.kill)(process.pid, signal.SIGINT)
    output = finish(process, status=130)
    assert time.monotonic() - start < 10
    assert "interrupted" in output
    assert "Traceback" not in output
    assert not list(cache.glob("*/*"))
    for path in compilers:
        with pytest.raises(ProcessLookupError):
            os.kill(int(path.name[3:]), 0)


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
    assert [verdict.line for verdict in verdicts if verdict.could_not_run] == [lines[3]]
