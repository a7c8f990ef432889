"""The checks themselves: the reference is right, and the tolerances can fail."""

import math

import numpy as np
import pytest

import amd_backend as ab
from amd_backend import reference
from amd_backend.checking.outcome import Outcome
from amd_backend.checking.problem import Problem
from amd_backend.checking.records import RECORDS_BY_NAME
from amd_backend.checking.tolerance import Expected, measure
from amd_backend.checking.trial import Trial, WrongResultError
from amd_backend.core.dtypes import BF16, F32, as_dtype
from tests.support import normal, plan

SHAPE = (3, 4, 5)
GIVEN = {"mean": normal(4, dtype=float), "variance": np.full(4, 2.0)}


@pytest.mark.parametrize(
    ("norm", "parameter_shape", "options"),
    [
        ("layer_norm", (5,), {}),
        ("layer_norm", (4, 5), {"axis": 1, "rms": True}),
        ("layer_norm", (4, 5), {"axis": 1, **{name: v[:3] for name, v in GIVEN.items()}}),
        ("batch_norm", (4,), {}),
        ("batch_norm", (4,), GIVEN),
    ],
)
def test_reference_backward_agrees_with_finite_differences(norm, parameter_shape, options):
    shapes = {"x": SHAPE, "scale": parameter_shape, "shift": parameter_shape}
    inputs = {name: normal(*s, dtype=float, seed=len(name)) for name, s in shapes.items()}
    dy = normal(*SHAPE, dtype=float, seed=9)
    forward, backward = (getattr(reference, f"{norm}_{way}") for way in ("forward", "backward"))
    gradients = backward(dy, inputs["x"], inputs["scale"], **options)
    for name, value in inputs.items():
        step = 1e-6 * normal(*value.shape, dtype=float, seed=3)
        ahead, behind = (
            forward(**inputs | {name: value + s}, **options)["y"] for s in (step, -step)
        )
        change = (dy * (ahead - behind)).sum() / 2
        assert (gradients[f"d{name}"] * step).sum() == pytest.approx(change, rel=1e-6)


@pytest.mark.parametrize("name", [name for name in RECORDS_BY_NAME if "norm" in name])
def test_tolerances_reject_one_percent_and_truncation(host, name):
    shape = (2048, 64)
    arguments = {key: normal(*shape, seed=len(key)).astype(float) for key in ("x", "dy")}
    executor = plan(f"{name} x=f32:2048x64" + " groups=2" * name.startswith("group"), host)
    arguments["groups"] = 2
    for result, expected in RECORDS_BY_NAME[name].expect(Outcome(arguments, {}, executor)).items():
        if not expected.value.any():
            continue
        single = expected.value.astype(np.float32)
        truncated = (single.view(np.uint32) & 0xFFFF0000).view(np.float32)
        assert measure(single.astype(float), F32, expected).ratio <= 1, result
        assert measure(single * 1.01, F32, expected).ratio > 1, result
        assert measure(single.astype(BF16.numpy).astype(float), BF16, expected).ratio <= 1, result
        assert measure(truncated.astype(float), BF16, expected).ratio > 1, result


def test_the_reference_sums_strided_axes_without_drift():
    x = np.full((100_000, 2), 0.1)
    assert reference.layer_norm_backward(x, x)["dshift"] == pytest.approx(
        math.fsum(x[:, 0]), rel=1e-15, abs=0
    )
    variance = reference.layer_norm_forward(x.T, rms=True)["variance"]
    assert variance == pytest.approx(0.1 * 0.1, rel=1e-15, abs=0)


@pytest.mark.parametrize(
    ("options", "right", "wrong"),
    [
        ({"dst_scale": 3}, lambda x: x / np.float32(3), lambda x: x * np.float32(1 / 3)),
        ({"dtype": "s8"}, np.rint, lambda x: np.floor(x + 0.5)),
        ({"src_scale": 2}, lambda x: 2 * x, lambda x: np.where(abs(x) < 1e-38, 0, 2 * x)),
    ],
    ids=["reciprocal", "ties", "denormals"],
)
def test_a_reorder_is_held_to_its_bits(host, options, right, wrong):
    x = np.float32([*np.arange(-60, 60) / 2, 1e-40])
    executor = ab.Reorder(ab.Layout.of(x), device="host", **options)
    outcome = Outcome({"x": x.astype(float), **options}, {}, executor)
    expected = RECORDS_BY_NAME["reorder"].expect(outcome)["y"]
    element = executor.results["y"].element
    assert measure(right(x).astype(float), element, expected).ratio == 0
    assert measure(wrong(x).astype(float), element, expected).ratio > 1


@pytest.mark.parametrize(
    ("name", "right", "wrong"), [("f8_e5m2", math.inf, math.nan), ("f8_e4m3", math.nan, 448.0)]
)
def test_an_overflow_is_nan_only_in_a_type_with_no_infinity(name, right, wrong):
    expected = Expected(np.array([1e9]), saturates=False, exact=True)
    assert measure(np.array([right]), as_dtype(name), expected).ratio == 0
    assert measure(np.array([wrong]), as_dtype(name), expected).ratio > 1


def test_an_unwritten_result_is_caught(host, monkeypatch):
    trial = Trial(Problem.parse("reorder x=f32:4x4"), host)
    monkeypatch.setattr(trial.executor, "execute", lambda **arrays: None)
    with pytest.raises(WrongResultError, match=r"y is off.*reorder x=f32:4x4"):
        trial.verify()


@pytest.mark.parametrize(("port", "byte"), [("y", 255), ("y", 256 + 16), ("x", 256)])
def test_a_stray_write_is_caught(host, port, byte):
    trial = Trial(Problem.parse("reorder x=f32:4x4 out=f32:4x4:5,1"), host)
    trial.verify()
    trial.verify_guards()
    trial.memory[port].buffer[byte] ^= 1
    with pytest.raises(WrongResultError, match=f"round {port} is wrong"):
        trial.verify_guards()


def test_an_alias_of_no_array_is_refused(host):
    with pytest.raises(ValueError, match="@dy names no array"):
        plan("layer_norm_backward x=f32:4x8 out=@dy", host)


@pytest.mark.parametrize("record", RECORDS_BY_NAME.values(), ids=RECORDS_BY_NAME)
def test_the_bytes_moved_count_the_first_input_and_the_main_result(host, record):
    ports = list(plan(record.samples[0].line, host).ports.layouts)
    assert {ports[0], record.main_result} <= set(record.traffic(ports))
