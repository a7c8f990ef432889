import concurrent.futures
import gc
import weakref

import numpy as np
import pytest

import amd_backend as ab
from amd_backend.devices.host import HostDevice
from amd_backend.devices.target import TARGETS
from tests.support import get, normal, plan, put

X = ab.Layout((4, 6, 8), "f32")


def test_a_training_step_in_the_callers_memory(device, monkeypatch):
    x, scale, dy = (put(device, normal(*s, seed=len(s))) for s in [(40, 6), (6,), (40, 6)])
    wanted_y, saved = ab.batch_norm_forward(x, scale, activation="relu")
    wanted = ab.batch_norm_backward(dy, saved)

    forward = ab.BatchNormForward(
        ab.Layout.of(x), ab.Layout.of(scale), activation="relu", device=device
    )
    backward = ab.BatchNormBackward(forward)
    y, dx, dscale = (put(device, np.zeros(a.shape, np.float32)) for a in (x, x, scale))
    workspace = put(device, np.full(forward.workspace_size + 99, 0xFF, np.uint8), offset=4)
    scratch_size = max(forward.scratch_size, backward.scratch_size)
    scratch = put(device, np.full(scratch_size, 0xFF, np.uint8), offset=1)
    monkeypatch.setattr(device, "allocate", None)
    forward.execute(x, scale=scale, y=y, workspace=workspace, scratch=scratch)
    backward.execute(
        dy, x=x, scale=scale, dx=dx, dscale=dscale, workspace=workspace, scratch=scratch
    )

    for got, expected in ((y, wanted_y), (dx, wanted.dx), (dscale, wanted.dscale)):
        assert np.array_equal(get(device, got), get(device, expected))


def test_execute_takes_out_as_the_functions_do(host):
    x, y, mean = normal(4, 8), np.zeros((2, 4, 8), np.float32), np.zeros(4, np.float32)
    executor = ab.LayerNormForward(ab.Layout.of(x), device="host")
    executor.execute(x, out=y[0])
    executor.execute(x, out={"y": y[1], "mean": mean})
    assert (y == ab.layer_norm(x)).all()
    np.testing.assert_allclose(mean, x.mean(1), atol=1e-6)
    with pytest.raises(TypeError, match="given only once"):
        executor.execute(x, y=y[0], out=y[1])


def test_nothing_keeps_the_arrays_alive(host):
    x = normal(4, 8)
    watched = [weakref.ref(x), weakref.ref(ab.layer_norm(x))]
    del x
    gc.collect()
    assert [reference() for reference in watched] == [None, None]


@pytest.mark.parametrize(
    ("error", "message", "changes"),
    [
        (TypeError, "needs y", {"y": None}),
        (TypeError, "needs workspace", {"workspace": None}),
        (TypeError, "needs scratch", {"scratch": None}),
        (TypeError, "not planned with scale", {"scale": normal(6)}),
        (ValueError, r"x is Layout\(\(4, 6, 7\)", {"x": normal(4, 6, 7)}),
        (ValueError, "'cba'.*as planned", {"x": normal(8, 6, 4).T}),
        (TypeError, "x is .*'f64'", {"x": normal(4, 6, 8, dtype=np.float64)}),
        (ValueError, "at least 48 contiguous bytes", {"workspace": np.zeros(47, np.uint8)}),
        (ValueError, "scratch is .* contiguous", {"scratch": np.zeros(999, np.uint8)[::2]}),
        (ValueError, "aligned to 4 bytes", {"workspace": np.zeros(49, np.uint8)[1:]}),
        (ValueError, "overlaps", dict.fromkeys(["workspace", "scratch"], np.zeros(999, np.uint8))),
        (TypeError, "stream is 'default'", {"stream": "default"}),
    ],
)
def test_execute_refuses_what_was_not_planned(host, error, message, changes):
    y, buffers = np.zeros(X.shape, np.float32), np.zeros((2, 1000), np.uint8)
    arrays = {"x": normal(*X.shape), "y": y, "workspace": buffers[0], "scratch": buffers[1]}
    with pytest.raises(error, match=message):
        ab.BatchNormForward(X, device="host").execute(**arrays | changes)
    assert not y.any()
    assert not buffers.any()


@pytest.mark.parametrize(
    ("error", "message", "build"),
    [
        (TypeError, "built from Layouts", lambda: ab.Reorder(normal(3))),
        (ValueError, "device is 'tpu'", lambda: ab.Reorder(X, device="tpu")),
        (TypeError, "must be a BatchNormForward", lambda: ab.BatchNormBackward(ab.Reorder(X))),
        (
            ValueError,
            "training=False",
            lambda: ab.LayerNormBackward(ab.LayerNormForward(X, training=False)),
        ),
        (ValueError, "RMS norm has no mean", lambda: ab.LayerNormForward(X, mean=X, rms=True)),
        (ValueError, "no extent may be negative", lambda: ab.Layout((-1,), "f32")),
        (ValueError, "give only one", lambda: ab.Layout((2,), "f32", "a", strides=(1,))),
        (ValueError, "too large", lambda: ab.Layout((2**40, 2**40), "f32")),
    ],
)
def test_constructors_refuse(error, message, build):
    with pytest.raises(error, match=message):
        build()


def test_many_threads(device):
    inputs = [normal(30, 6, seed=seed) for seed in range(8)]

    def work(x):
        return [get(device, ab.batch_norm(put(device, x))).tobytes() for _ in range(5)]

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, inputs)) == [work(x) for x in inputs]


@pytest.mark.parametrize("target", [TARGETS["gfx942"], TARGETS["sm_90"]], ids=["gfx942", "sm_90"])
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize(
    "line",
    [
        "layer_norm_forward x={t}:64x{n} scale={t}:{n}",
        "layer_norm_backward x={t}:64x{n} scale={t}:{n}",
        "layer_norm_backward x={t}:{n}x768 scale={t}:768",
        "batch_norm_forward x={t}:1x64x{n}",
        "batch_norm_backward x={t}:8x64x{n}",
        "batch_norm_forward x={t}:64x{n}",
        "batch_norm_forward x={t}:{n}x64x7x7:nhwc",
        "reorder x={t}:{n} dtype=f16",
        "reorder x={t}:4x64x{n} layout=acb",
        "reorder x=u8:2x3x{n} layout=acb dtype={t}",
        "reorder x=u8:2x3x{n} layout=acb",
        "reorder x={t}:{n}x{n} layout=ba",
        "group_norm_forward x={t}:4x64x{n} groups=8",
        "group_norm_backward x={t}:{n}x64x7x7:nhwc groups=8",
        "softmax x={t}:64x{n}",
        "softmax x={t}:4x21x{n} axis=1",
        "reduce x={t}:{n}x{n} op=sum axis=0",
        "binary a={t}:64x{n} b={t}:{n} op=add",
        "prelu_backward dy={t}:8x64x{n} x={t}:8x64x{n} slope={t}:64 axis=1",
        "shuffle x={t}:2x64x{n} groups=4",
        "pool_backward x={t}:{n}x3x{n} op=max kernel=3 stride=2",
        "resample x={t}:2x8x{n} size=2048 mode=linear",
        "resample_backward dy={t}:2x8x{n} size=512 mode=linear",
        "lrn_forward x={t}:2x{n}x{n} size=5",
    ],
)
def test_a_hundred_lengths_need_few_modules(target, dtype, line):
    lines = [line.format(t=dtype, n=n) for n in range(1000, 1100)]
    assert len({plan(line, HostDevice(target)).program.modules[0].source for line in lines}) <= 8


def test_explain_runs_nothing(device, monkeypatch):
    x, out = put(device, normal(2, 70000), offset=1), put(device, np.zeros((2, 70000), np.float32))
    for method in ("allocate", "module", "prepare"):
        monkeypatch.setattr(device, method, lambda *_: pytest.fail("explain did some work"))
    text = ab.explain(ab.layer_norm, x, eps=0.1, out=out)
    assert "declined   rows_in_registers: 70000 elements do not fit" in text
    assert "variant    split_rows" in text
    assert "x: 4 x f32, unaligned" in text
    assert "y: 4 x f32, vector" in text


@pytest.mark.parametrize("function", [np.add, print, ab.Reorder, "layer_norm"])
def test_explain_takes_only_primitives(function):
    with pytest.raises(TypeError, match="must be a primitive"):
        ab.explain(function, normal(3))
