"""`with ab.tuning():` finds, checks and stores winners, and later calls use them."""

import dataclasses
import json
import re
from contextlib import nullcontext

import numpy as np
import pytest

import amd_backend as ab
from amd_backend.autotune import search
from amd_backend.autotune.compilers import Compilers
from amd_backend.autotune.rig import Rig
from amd_backend.checking.problem import Problem
from amd_backend.checking.trial import Trial, check
from amd_backend.core import watching, winners
from amd_backend.core.op import Op
from amd_backend.core.tuning import CHOICES, Configuration
from amd_backend.core.winners import Winner
from amd_backend.devices import BackendError, disk_cache
from amd_backend.loops.maps import variants as maps
from tests.autotune.conftest import MODEL, in_a_new_process
from tests.support import get, normal, plan, put

X = normal(40, 1000)


@pytest.fixture
def few_choices(monkeypatch):
    """Each plan that is tried has to be compiled."""
    names = "map_threads", "formula_vectors"
    monkeypatch.setattr(search, "CHOICES", {name: CHOICES[name] for name in names})


def wide_and_deep(step):
    return step.threads / step.constants["UNROLL"]


def test_a_program_is_tuned_by_running_it_once(clock, file, few_choices, capsys):
    clock.cost = wide_and_deep
    before = ab.eltwise(X, "tanh")
    assert "tuned" not in ab.explain(ab.eltwise, X, "tanh")
    with ab.tuning(jobs=1):
        np.testing.assert_array_equal(ab.eltwise(X, "tanh"), before)
    assert re.search(r"eltwise, 32 bits.*: .*8\.00 times as fast", capsys.readouterr().err)

    readings, other = clock.readings, normal(7, 333)
    for _ in range(2):
        text = ab.explain(ab.eltwise, other, "tanh")
        assert "tuned      formula_vectors=4, map_threads=128, for eltwise, 32 bits" in text
        assert "of 128 threads" in text
        np.testing.assert_allclose(ab.eltwise(other, "tanh"), np.tanh(other), 1e-5)
        in_a_new_process()
    assert clock.readings == readings
    assert not re.search("40|1000", " ".join(json.loads(file.read_text())["gpus"][MODEL]))


def test_calls_that_were_planned_before_use_the_winner_afterwards(
    named, clock, few_choices, monkeypatch
):
    clock.cost, blocks, prepare = wide_and_deep, [], named.prepare
    ab.eltwise(X, "tanh")
    with ab.tuning(verbose=False, jobs=1):
        ab.eltwise(X, "tanh")
        monkeypatch.setattr(named, "prepare", lambda w: blocks.append(w.threads) or prepare(w))
        ab.eltwise(X, "tanh")
    ab.eltwise(X, "tanh")
    assert blocks == [128, 128]


def test_a_class_is_tuned_once_unless_asked_again_or_much_larger(clock, few_choices):
    def readings(x, **options):
        before = clock.readings
        with ab.tuning(verbose=False, jobs=1, **options):
            ab.eltwise(x, "tanh")
        return clock.readings - before

    assert readings(X)
    assert not readings(X[:9])
    assert readings(X, again=True)
    assert readings(normal(600, 1000))


def test_two_settings_that_gain_only_together_are_found(clock, monkeypatch):
    """A team of several waves has a block to itself, whatever `threads` is."""
    monkeypatch.setattr(search, "CHOICES", {n: CHOICES[n] for n in ("held_registers", "threads")})
    clock.cost = lambda step: 1 if (step.threads, step.constants.get("PACKS")) == (128, 8) else 2
    with ab.tuning(verbose=False, jobs=1):
        ab.layer_norm(x := normal(40, 2000))
    assert "tuned      held_registers=32, threads=128," in ab.explain(ab.layer_norm, x)


def test_a_gain_within_the_noise_keeps_the_defaults(clock, few_choices):
    clock.cost = lambda step: 1 if step.threads == 256 else 0.985
    with ab.tuning(verbose=False, jobs=1):
        ab.eltwise(X, "tanh")
    assert "tuned      the defaults" in ab.explain(ab.eltwise, X, "tanh")


@pytest.mark.parametrize("fault", ["leaves some out", "gives other values"])
def test_a_plan_that_is_wrong_never_wins(clock, few_choices, monkeypatch, capsys, fault):
    clock.cost, direct = wide_and_deep, maps.direct

    def faulty(loop, *rest):
        (step,) = direct(loop, *rest).steps
        if step.threads == 128 and fault == "leaves some out":
            step = dataclasses.replace(step, arguments={**step.arguments, "count": X.size - 4})
        elif step.threads == 128:
            step = dataclasses.replace(step, constants={**step.constants, "MOVES_BITS": True})
        return maps.Plan([step])

    monkeypatch.setattr(maps, "direct", faulty)
    with ab.tuning(verbose=False, jobs=1):
        ab.eltwise(X, "tanh")
    assert "WRONG RESULT with map_threads=128" in capsys.readouterr().err
    assert "tuned      formula_vectors=4, for" in ab.explain(ab.eltwise, X, "tanh")


def test_a_plan_that_does_not_compile_is_left_out(named, clock, few_choices, monkeypatch, capsys):
    clock.cost, prepare = wide_and_deep, named.prepare

    def refusing(work):
        if work.threads == 128:
            raise BackendError("cannot compile")
        return prepare(work)

    monkeypatch.setattr(named, "prepare", refusing)
    with ab.tuning(jobs=1):
        ab.eltwise(X, "tanh")
    assert "left out map_threads=128: cannot compile" in capsys.readouterr().err
    assert "tuned      formula_vectors=4, for" in ab.explain(ab.eltwise, X, "tanh")


def test_the_programs_own_arrays_are_written_once(clock, monkeypatch):
    monkeypatch.setattr(search, "CHOICES", {})
    x, results = normal(8, 6, 5, 4), []
    for context in (ab.tuning(verbose=False, jobs=1), np.errstate()):
        running = {"running_mean": np.zeros(6, "f4"), "running_variance": np.ones(6, "f4")}
        total = np.ones_like(x)
        with context:
            y, saved = ab.batch_norm_forward(x, activation="relu", **running)
            dx = ab.batch_norm_backward(x, saved).dx
            ab.reorder(y, out=total, post_ops=[ab.post.sum(), ab.post.dropout(0.5, 3)])
        results.append([*running.values(), dx, total])
    assert len(winners.of_model(MODEL)) == 3
    np.testing.assert_equal(*results)


def test_a_model_is_tuned_under_autograd(clock, monkeypatch):
    torch = pytest.importorskip("torch")
    import amd_backend.torch as abt

    monkeypatch.setattr(search, "CHOICES", {})
    model, x = torch.nn.LayerNorm(1000), torch.from_numpy(X)
    with abt.enable(device="cpu"):
        model(x).sum().backward()
        with ab.tuning(verbose=False, jobs=1):
            model(x).sum().backward()
    assert set(winners.of_model(MODEL)) >= {
        f"layer norm{way}, 32 bits, rows of up to 1024" for way in ("", " backward")
    }
    assert "tuned" in ab.explain(ab.rms_norm, X)


@pytest.mark.parametrize(
    "line",
    [
        "layer_norm_forward x=bf16:{n}x3000",
        "rms_norm_backward x=f16:{n}x33 scale=f16:33",
        "softmax x=f32:{n}x50257",
        "softmax_backward dy=bf16:{n}x131072 y=bf16:{n}x131072",
        "convolution_backward x=f16:{n}x32x{n}x40 weights=f16:8x32x3x3 padding=1",
    ],
)
def test_a_class_has_nothing_of_the_batch(host, line):
    """Or a row's bits, or a layer's kernels, would depend on it."""
    executors = (plan(line.format(n=n), host) for n in (1, 2, 17, 1000, 20000))
    assert len({each.op.problem_class(each.plan) for each in executors}) == 1


def test_a_few_rows_of_a_product_have_one_class_and_keep_to_their_variants(named):
    executors = [plan(f"matmul x=f16:{n}x256 weights=f16:256x64:ba", named) for n in (1, 7, 16)]
    (kind,) = {each.op.problem_class(each.plan) for each in executors}
    winners.in_force(winners.location())[MODEL] = {
        kind.name: Winner(Configuration("large_tiles"), 0, 2)
    }
    assert executors[0].op.plan(named.target).variant == "few_rows"


@pytest.mark.parametrize("variant", ["few_rows", "split_rows"])
def test_a_row_does_not_depend_on_its_batch_with_a_winner(named, variant):
    x = normal(120, 4099)
    default = ab.softmax(x)
    winner = Winner(Configuration(variant, {"round_bytes": 32}), 0, 2)
    winners.in_force(winners.location())[MODEL] = {
        "softmax, 32 bits, odd rows of up to 8192": winner
    }
    watching.forget_plans()
    whole = ab.softmax(x)
    assert not np.array_equal(whole, default)
    np.testing.assert_array_equal(ab.softmax(x[77:78]), whole[77:78])


def test_an_empty_problem_keeps_its_default_plan(named, monkeypatch):
    winner = Winner(Configuration("tiled_transpose"), 0, 1)
    monkeypatch.setattr(Op, "winner_of", lambda op, kind, target: winner)
    monkeypatch.setattr(winners, "of_model", lambda model: {"some class": None})
    assert plan("reorder x=f32:31x64 layout=ba", named).plan.tuning
    assert not plan("binary a=s32:31x64x0 b=f16:31x64x0 out=f32:31x64x0 op=lt", named).plan.tuning


@pytest.mark.parametrize("port", ["indices", "workspace"])
def test_the_places_of_maxima_must_agree_exactly(named, port):
    x, calls = normal(2, 3, 8, 8), []
    watching.watchers.append(calls.append)
    try:
        kept = ab.pool_forward(x, "max", 2, return_indices=port == "indices")
    finally:
        watching.watchers.pop()
    rig = Rig(calls[0], nullcontext)
    places = np.full(kept[0].size, 2, np.int64 if port == "indices" else np.uint8)
    places[3::4] = 63
    moved = places.copy()
    moved[::4] += 1
    assert rig._agrees(port, places.copy(), places)
    assert not rig._agrees(port, moved, places)


def test_too_few_rows_are_no_guide(clock, capsys):
    with ab.tuning(jobs=1):
        ab.softmax(normal(2, 8))
    assert "too little to go by" in capsys.readouterr().err
    assert not clock.readings


def test_the_host_is_not_tuned(host, file):
    with ab.tuning():
        ab.softmax(X)
    assert not file.exists()


def test_other_processes_compile_ahead(host, tmp_path, monkeypatch):
    monkeypatch.setenv(disk_cache.CACHE_VARIABLE, str(tmp_path))
    monkeypatch.setattr(host, "has_loaded", lambda source: False)
    lines = "eltwise x=f32:8 op=tanh", "eltwise x=f32:8 op=exp"
    compilers = Compilers(2)
    compilers.fill(host, [plan(line, host).program.modules[0].source for line in lines])
    compilers.close()
    assert len(list(tmp_path.glob("*/*.so"))) >= len(lines)


@pytest.mark.parametrize(
    "line",
    [
        "layer_norm_backward x=bf16:4096x1000 scale=bf16:1000",
        "pool_backward x=f16:8x16x40x40:axb op=max kernel=3 stride=2",
    ],
)
def test_on_a_real_clock(gpu, file, capsys, line):
    with ab.tuning():
        assert Trial(Problem.parse(line), gpu).verify().ratio <= 1
    assert check(Problem.parse(line), gpu).ratio <= 1
    assert len(winners.of_model(gpu.target.model)) == 2
    assert "WRONG" not in capsys.readouterr().err
    assert plan(line, gpu).plan.tuning
    assert check(Problem.parse(line), gpu).ratio <= 1


def test_a_graph_that_is_being_captured_is_left_alone(gpu, file):
    from amd_backend.checking.harness import harness

    x, y = put(gpu, X), put(gpu, 0 * X)
    ab.eltwise(x, "abs", out=y)
    with ab.tuning():
        harness(gpu).capture(lambda: ab.eltwise(x, "abs", out=y), [{}])()
    np.testing.assert_array_equal(get(gpu, y), abs(X))
    assert not file.exists()
