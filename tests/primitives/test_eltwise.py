import numpy as np
import pytest

import amd_backend as ab
from amd_backend.core.post_ops import ELTWISE
from amd_backend.primitives.eltwise import FROM_Y
from tests.support import check, get, normal, put, require

SMOOTH = sorted(ELTWISE.keys() - {"round"})
NUMBERS = {"alpha": 0.4, "beta": 1.5}


def numbers(op):
    return dict(list(NUMBERS.items())[: len(ELTWISE[op])])


def pytorch_function(op):
    torch = require("torch")
    functional, (alpha, beta) = torch.nn.functional, NUMBERS.values()
    return {
        "clip": lambda x: x.clamp(alpha, beta),
        "clip_v2": lambda x: functional.hardtanh(x, alpha, beta),
        "elu": lambda x: functional.elu(x, alpha),
        "gelu_erf": functional.gelu,
        "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
        "hardsigmoid": lambda x: (alpha * x + beta).clamp(0, 1),
        "hardswish": lambda x: x * (alpha * x + beta).clamp(0, 1),
        "linear": lambda x: alpha * x + beta,
        "logistic": torch.sigmoid,
        "mish": functional.mish,
        "pow": lambda x: alpha * x**beta,
        "relu": lambda x: functional.leaky_relu(x, alpha),
        "soft_relu": lambda x: functional.softplus(x, alpha),
        "swish": lambda x: x * torch.sigmoid(alpha * x),
    }.get(op) or getattr(torch, op)


def inside_the_domain(op):
    x = 2.5 * normal(200, dtype=np.float64)
    return abs(x) + 0.1 if op in ("log", "pow", "sqrt") else x


@pytest.mark.parametrize("op", ELTWISE)
def test_agrees_with_pytorch_and_finite_differences(device, op):
    torch, x, dy = require("torch"), inside_the_domain(op), normal(200, dtype=np.float64, seed=1)

    def forward(values):
        return get(device, ab.eltwise(put(device, values), op, **numbers(op)))

    theirs = torch.tensor(x, requires_grad=True)
    (y := pytorch_function(op)(theirs)).backward(torch.tensor(dy))
    np.testing.assert_allclose(forward(x), y.detach(), 1e-12, 1e-14)

    sources = {"x": x} | ({"y": forward(x)} if op in FROM_Y else {}) if op in SMOOTH else {}
    for name, values in sources.items():
        given = {name: put(device, values), "op": op, **numbers(op)}
        dx = get(device, ab.eltwise_backward(put(device, dy), **given))
        np.testing.assert_allclose(dx, theirs.grad, 1e-9, 1e-13)
        slopes = (forward(x + 1e-6) - forward(x - 1e-6)) / 2e-6
        np.testing.assert_allclose(dx, dy * slopes, 1e-6, 1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("op", ELTWISE)
def test_f32_is_accurate_over_its_whole_range(device, op):
    magnitudes = np.concatenate([np.linspace(0, 20, 3000), np.geomspace(1e-30, 1e30, 998)])
    x = np.concatenate([magnitudes, -magnitudes, [np.inf, -np.inf, np.nan, np.nan]]).astype("f4")
    assert check(f"eltwise x=f32:8000 op={op}", device, x=x).ratio <= 1
    for name in ["x"] * (op in SMOOTH) + ["y"] * (op in FROM_Y):
        line = f"eltwise_backward dy=f32:8000 {name}=f32:8000 op={op}"
        assert check(line, device, **{name: x}).ratio <= 1


def test_a_denormal_counts_as_itself_or_as_zero(device):
    x = np.float32([1e-39, -3e-42, 1, 2])
    assert check("eltwise x=f32:4 op=log", device, x=x).ratio <= 1
    assert check("binary a=f32:4 b=0 op=eq", device, a=x).ratio <= 1


@pytest.mark.parametrize("op", ["elu", "hardsigmoid", "hardswish", "relu", "soft_relu", "swish"])
def test_the_defaults_are_pytorchs(host, op):
    torch, x = require("torch"), inside_the_domain(op)
    name = {"soft_relu": "softplus", "swish": "silu"}.get(op, op)
    theirs = getattr(torch.nn.functional, name)(torch.tensor(x))
    np.testing.assert_allclose(ab.eltwise(x, op), theirs, 1e-12, 1e-14)


@pytest.mark.parametrize(
    ("op", "slopes"),
    [("clip", [0, 0, 1, 1]), ("clip_v2", [0, 0, 1, 0]), ("abs", [-1, 0, 1, 1])],
)
def test_slopes_at_the_kinks(device, op, slopes):
    x, limits = put(device, [-1.0, 0, 1, 2]), {"alpha": 0, "beta": 2} if op != "abs" else {}
    dx = ab.eltwise_backward(put(device, np.ones(4)), x, op, **limits)
    assert get(device, dx).tolist() == slopes


def test_a_flat_slope_stops_any_gradient_and_nan_goes_on(device):
    dy, x = put(device, [np.inf, np.nan, 1, 1]), put(device, [-1, -1, np.nan, 1])
    np.testing.assert_equal(get(device, ab.eltwise_backward(dy, x, "relu")), [0, 0, np.nan, 1])


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "op is 'gelu'", lambda x: ab.eltwise(x, "gelu")),
        (ValueError, "tanh has no alpha", lambda x: ab.eltwise(x, "tanh", alpha=2)),
        (ValueError, r"alpha is 1e\+60", lambda x: ab.eltwise(x, "relu", alpha=1e60)),
        (TypeError, "x has type uint64", lambda x: ab.eltwise(x.astype(np.uint64), "abs")),
        (ValueError, "out overlaps x", lambda x: ab.eltwise(x, "abs", out=x[::-1])),
        (ValueError, "no backward", lambda x: ab.eltwise_backward(x, x, "round")),
        (ValueError, "neither x nor y", lambda x: ab.eltwise_backward(x, op="relu")),
        (ValueError, "both x and y", lambda x: ab.eltwise_backward(x, x, "relu", y=x)),
        (ValueError, "swish needs x", lambda x: ab.eltwise_backward(x, op="swish", y=x)),
        (ValueError, "alpha is -1", lambda x: ab.eltwise_backward(x, op="elu", y=x, alpha=-1)),
        (ValueError, r"x has shape \(8,\)", lambda x: ab.eltwise_backward(x, x[0], "relu")),
    ],
)
def test_bad_input(host, error, message, call):
    with pytest.raises(error, match=message):
        call(normal(4, 8))
