"""What of scripts/bench.py can run without a GPU."""

import json
import pickle
from xml.etree import ElementTree

import numpy as np
import pytest

from amd_backend.checking.large_trial import LargeTrial
from amd_backend.checking.problem import Problem
from amd_backend.checking.trial import WrongResultError, bytes_moved, plan
from tests.support import require
from tools.benchmark import (
    FUSED,
    cases,
    families,
    host_time,
    matching,
    peers,
    products,
    results,
    tables,
    warm,
)
from tools.benchmark import __main__ as bench
from tools.benchmark.sweep import sweep_problems

LAYER = "x=bf16:6x64 scale=bf16:64 shift=bf16:64"
BATCH = "x=f16:4x8x5x5:axb scale=f32:8 shift=f32:8 activation=relu"
QUANTIZE = "reorder x=f32:2x6x5x5 layout=acdb dtype=s8 dst_scale=f32:6x1x1"
SMALL = [
    f"layer_norm_backward {LAYER}",
    "rms_norm_forward x=bf16:40x64 scale=bf16:64 residual=bf16:40x64 dtype=f8_e4m3 "
    "dst_scale=dynamic",
    f"batch_norm_backward {BATCH}",
    f"batch_norm_forward {BATCH} mean=f32:8 variance=f32:8 training=False",
    QUANTIZE,
    "group_norm_backward x=f32:2x8x5x5 groups=2 scale=f32:8 shift=f32:8 activation=silu",
    "softmax_backward dy=f32:6x20 y=f32:6x20",
    "eltwise_backward dy=f32:6x20 x=f32:6x20 op=gelu_erf",
    "prelu_backward dy=f32:2x8x5x5 x=f32:2x8x5x5 slope=f32:8 axis=1",
    "weighted_sum arrays=f32:6x20/f32:6x20:ba weights=1,0.5",
    "reduce x=f32:6x20 op=norm_lp_sum axis=1",
    "pool_backward x=f32:2x8x5x5 op=max kernel=3 stride=2 padding=1",
    "resample_backward dy=f32:2x8x6x6 size=3 mode=linear",
]

SAMPLE = {
    "gpu": "Some GPU",
    "rows": [
        {"problem": f"layer_norm_forward {LAYER}", "family": "layer_norm_forward", "copy": 10}
        | {"ours": 10, "torch": 20, "liger": 40},
        {"problem": "layer_norm_forward x=f32:2x99999", "family": "layer_norm_forward", "copy": 10}
        | {"ours": 40, "torch": 20, "failures": {"liger": "too wide"}},
        {"problem": SMALL[1], "family": FUSED, "copy": 10, "ours": 11, "compile": 12},
    ],
    "products": [
        {"problem": f"matmul x=f32:{n}x8 weights=f32:8x8", "family": "decode", "operations": 4e9}
        | {"variant": "few_rows", "copy": 10, "vendor": 10, "ours": ours, "own": own}
        for n, ours, own in ((1, 5, 20), (2, 20, 80))
    ],
    "host_time": [{"call": "layer_norm", "ours": 12, "torch": 8}],
    "sweep": [
        {"problem": f"reorder x=u8:{n}x3", "series": series, "copy": 10, "ours": us, "scratch": 0}
        for series, times in {"by n": (10, 11, 30), results.TENFOLD: (10, 95)}.items()
        for n, us in enumerate(times)
    ],
}


@pytest.fixture
def sample(tmp_path):
    path = tmp_path / "times.json"
    path.write_text(json.dumps(SAMPLE))
    return path


def checked(line, device):
    trial = LargeTrial(Problem.parse(line), device)
    trial.check()
    return trial, {port: m.view(m.buffer.copy()) for port, m in trial.memory.items()}


def test_the_cases_plan_and_the_fused_ones_stand_apart(host):
    groups = families()
    assert all(bytes_moved(p, host) for problems in groups.values() for p in problems)
    assert list(matching(groups, "fused")) == [FUSED]
    assert len(groups.pop(FUSED)) == 5
    assert [p for problems in groups.values() for p in problems] == cases()


def test_the_products_plan_and_decoding_takes_the_variant_for_it(host):
    variants = {
        name: {plan(problem, host).plan.variant for problem in problems}
        for name, problems in products().items()
    }
    assert variants["decode"] == variants["decode_int4"] == {"few_rows"}
    assert "large_tiles" in variants["matmul"]


def test_the_sweep_plans_and_its_problems_are_of_a_size(host):
    series = sweep_problems()
    for name, problems in series.items():
        sizes = [bytes_moved(problem, host) for problem in problems]
        if name.endswith(results.TENFOLD):
            assert sizes.pop() == 10 * sizes[0]
        assert all(64e6 < size < 130e6 for size in sizes), name
    assert pickle.dumps(warm.kernel_tasks(series["layer_norm_backward f32 by width"], host))


def test_large_arrays_are_filled_to_their_end(host):
    x = LargeTrial(Problem.parse("reorder x=f32:3500x1000"), host).memory["x"].array.ravel()
    assert x.std() > 1
    assert np.array_equal(x[1_000_003:], x[:-1_000_003])


@pytest.mark.parametrize("line", SMALL)
def test_the_torch_formulas_agree_with_us_and_a_wrong_result_does_not(host, line):
    require("torch")
    from amd_backend.peers.pytorch import check

    trial, arrays = checked(line, host)
    result = peers.load("torch").run(trial, arrays)
    check(trial, result)
    wrong = (result[0] if isinstance(result, tuple) else result).float()
    for spoiled in (1.5 * wrong, wrong * np.nan, wrong[1:]):
        with pytest.raises(WrongResultError):
            check(trial, spoiled)


def test_the_cupy_formula_agrees_with_us(host):
    trial, arrays = checked(QUANTIZE, host)
    arrays["y"].fill(0)
    assert np.array_equal(peers.load("cupy").run(trial, arrays), trial.results["y"])


def test_each_peer_takes_its_own_cases():
    require("torch")
    problems = [problem for group in families().values() for problem in group]
    taken = {name: sum(map(peers.load(name).takes, problems)) for name in peers.PACKAGES}
    assert taken == {"torch": 139, "vendor": 31, "compile": 139, "liger": 30, "cupy": 16}


def test_a_peer_is_not_run_where_it_would_fault(host):
    require("torch")
    trial, arrays = checked("lrn_forward x=f32:2x8x5x5:axb size=5 training=False", host)
    with pytest.raises(RuntimeError, match="out of bounds"):
        peers.load("compile").run(trial, arrays)


def test_host_time_has_each_contender(host, monkeypatch):
    require("torch")
    monkeypatch.setattr(host_time, "CALLS", 1)
    monkeypatch.setattr(host_time, "BATCHES", 1)
    rows = host_time.host_times(host, with_torch=True)
    assert [sorted(row) for row in rows] == [["call", "ours", "tensors", "torch"]] * 4


def test_tables_come_from_a_file(sample, capsys):
    assert bench.main(["--report", str(sample)]) == 0
    text = capsys.readouterr().out
    for line in (
        "| layer norm forward | 2 | 2.00 | 2.00 |  | 4.00 (1 of 2) | 2.00 |",
        "| fused | 1 | 1.10 |  | 1.20 |  | 1.20 |",
        "| `layer_norm_forward x=f32:2x99999` | PyTorch eager | 20.0 | 40.0 | 100.0% |",
        "- Liger on `layer_norm_forward x=f32:2x99999`: too wide",
        "| `x=f32:2x99999` | 10.0 | 4.00 | 2.00 | failed |",
        "| layer_norm | 12.0 | 8.0 |",
        "| decode | 1.00 | 4.00 |",
        "| `x=f32:2x8 weights=f32:8x8` | `few_rows` | 10.0 | 20.0 | 80.0 | 50 | 8.00 |",
        "2x3  3.00!",
        "9.5 times the time",
    ):
        assert line in text
    assert len(tables.behind(results.read(sample)).splitlines()) == 3


def test_a_chart_comes_from_a_file(sample, tmp_path):
    require("matplotlib")
    for name in ("chart.svg", "chart.png"):
        assert bench.main(["--report", str(sample), "--chart", str(tmp_path / name)]) == 0
    words = "".join(ElementTree.parse(tmp_path / "chart.svg").getroot().itertext())
    assert all(word in words for word in ("Ours", "Liger", "fused", "4.00*", "Some GPU"))
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--json times.json --peers torch,jax", "'jax' is not one of torch, vendor"),
        ("--json times.json --peers torch --no-peers", "not allowed with"),
        ("--json times.json --jobs 0", "must be a whole number"),
        ("--json times.json --match (", "not a regular expression"),
        ("--json times.json --match softest", "no case matches 'softest'"),
        ("--json times.json --chart chart.pdf", "must end in .svg or .png"),
        ("--json times.json --sweep --peers torch", "--peers does not go with --sweep"),
        ("--json times.json --report times.json", "--json does not go with --report"),
        ("--json absent/times.json", "there is no folder absent"),
        ("--json .", "not a regular file"),
        ("--report absent.json", "No such file"),
    ],
)
def test_bad_flags_are_explained_and_overwrite_nothing(sample, monkeypatch, capsys, flags, message):
    monkeypatch.chdir(sample.parent)
    with pytest.raises(SystemExit, match="2"):
        bench.main(flags.split())
    assert message in capsys.readouterr().err
    assert list(sample.parent.iterdir()) == [sample]
    assert json.loads(sample.read_text()) == SAMPLE


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[1]",
        '{"gpu": "g", "rows": [{"problem": "p"}]}',
        '{"gpu": "g", "rows": [{"problem": "p", "family": "f", "copy": 0, "ours": 1}]}',
    ],
)
def test_a_file_of_something_else_is_refused(sample, capsys, text):
    sample.write_text(text)
    with pytest.raises(SystemExit, match="2"):
        bench.main(["--report", str(sample)])
    assert "is not a file that --json wrote" in capsys.readouterr().err
