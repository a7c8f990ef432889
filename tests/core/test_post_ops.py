import operator

import numpy as np
import pytest

import amd_backend as ab
from amd_backend import reference
from amd_backend.core.post_ops import BINARY, ELTWISE
from tests.support import check, get, normal, plan, put, require

SPECIAL = [
    0,
    -0.0,
    0.5,
    1.5,
    2.5,
    -3,
    3,
    1e-20,
    -1e-20,
    80,
    -80,
    1e10,
    -1e10,
    np.inf,
    -np.inf,
    np.nan,
]
VALUES = np.append(np.linspace(-12, 12, 240), SPECIAL)


def test_there_are_21_algorithms():
    assert len(ELTWISE) == 21


@pytest.mark.parametrize("dtype", ["f32", "f64"])
@pytest.mark.parametrize("op", ELTWISE)
def test_eltwise(device, op, dtype):
    for numbers in {"", ",".join(["-0.7", "1.5"][: len(ELTWISE[op])])}:
        line = f"reorder x={dtype}:256 post_ops={op}({numbers})"
        assert check(line, device, x=VALUES.astype(np.float32)).ratio <= 1
    y = ab.reorder(put(device, VALUES, dtype=f"float{dtype[1:]}"), post_ops=[ab.post.eltwise(op)])
    assert np.isnan(get(device, y)[-1])


def test_the_reference_with_its_defaults_is_pytorchs():
    torch = require("torch")
    functional = torch.nn.functional
    theirs = {
        "gelu_erf": functional.gelu,
        "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
        "logistic": torch.sigmoid,
        "soft_relu": lambda x: functional.softplus(x, threshold=100),
        "swish": functional.silu,
        **dict.fromkeys(("clip", "clip_v2", "linear", "pow"), lambda x: x),
    }
    x = VALUES[:240]
    for op in ELTWISE:
        function = theirs.get(op) or getattr(functional, op, None) or getattr(torch, op)
        with np.errstate(invalid="ignore"):
            ours = reference.epilogue(x, post_ops=[ab.post.eltwise(op)])
        np.testing.assert_allclose(ours, function(torch.tensor(x)), 1e-7, 1e-12, err_msg=op)


@pytest.mark.parametrize("op", BINARY)
def test_binary_is_numpys(device, op):
    names = {
        "sub": "subtract",
        "mul": "multiply",
        "div": "divide",
        "max": "maximum",
        "min": "minimum",
    }
    function = getattr(np, names[op]) if op in names else getattr(operator, op)
    a, b = np.float32([[1, 2, np.nan, -4]] * 3), np.float32([[2], [np.nan], [-4]])
    y = ab.reorder(put(device, a), post_ops=[ab.post.binary(op, put(device, b))])
    np.testing.assert_array_equal(get(device, y), function(a, b).astype(np.float32))


@pytest.mark.parametrize(
    "problem",
    [
        "reorder x=f32:4x16x40 out=bf16:4x16x40",
        "reorder x=f32:4x16x40 out=s8:4x16x40:acb dst_scale=0.1",
        "reorder x=f32:4x16x40:acb out=f32:4x16x40:aBc12b",
        "layer_norm_forward x=f16:4x16x40 out=f32:4x16x40 src_scale=2 dst_scale=3",
        "batch_norm_forward x=f32:4x16x40 out=f32:4x16x40 activation=relu",
        "batch_norm_forward x=f32:4x16x40:acb out=f32:4x16x40:acb",
    ],
)
def test_a_chain_in_every_store(device, problem):
    steps = "sub(bf16:4x1x40)/prelu(f32:16x1)/sum(0.5,1)/gelu_tanh/mul(s8:4x16x40:cba)"
    assert check(f"{problem} post_ops={steps}", device).ratio <= 1


def test_sum_by_hand(device):
    x, out = put(device, [8], np.float32), put(device, [20], np.float32)
    ab.reorder(x, src_scale=3, dst_scale=2, post_ops=[ab.post.sum(0.5, zero_point=4)], out=out)
    assert get(device, out).tolist() == [16]


def test_a_sum_with_scale_0_does_not_read(device):
    out = put(device, [np.nan], np.float32)
    ab.reorder(put(device, [8], np.float32), post_ops=[ab.post.sum(0)], out=out)
    assert get(device, out).tolist() == [8]


def test_values_are_arguments_and_kinds_are_compiled(host):
    def source(steps, scale):
        return (
            plan(f"reorder x=f32:64 post_ops={steps} dst_scale={scale}", host)
            .program.modules[0]
            .source
        )

    assert source("relu(0.1)/add(2)/sum(3)", 2) == source("relu(0)/add(5)/sum(1,4)", 7)
    assert source("relu", 2) != source("elu", 2)


def test_an_executor_takes_the_arrays_in_the_same_list(host):
    x, bias, y = normal(3, 8), normal(8, seed=1), np.empty((3, 8), np.float32)
    relu = ab.post.eltwise("relu")
    planned = [ab.post.binary("add", ab.Layout.of(bias)), relu]
    executor = ab.Reorder(ab.Layout.of(x), post_ops=planned, device="host")
    executor.execute(x, y=y, post_ops=[ab.post.binary("add", bias), relu])
    assert np.array_equal(y, np.maximum(x + bias, 0))
    with pytest.raises(ValueError, match="post_ops differs"):
        executor.execute(x, y=y, post_ops=[ab.post.binary("mul", bias), relu])
    with pytest.raises(TypeError, match=r"needs post_ops\[0\]"):
        executor.execute(x, y=y)


def test_the_two_zeros_are_different_arguments(host):
    x = np.float32([1])
    for zero in (0.0, -0.0):
        y = ab.reorder(x, post_ops=[ab.post.binary("div", zero)])
        assert np.signbit(y[0]) == np.signbit(ab.reorder(x, src_scale=zero)[0]) == np.signbit(zero)


def test_a_number_must_fit_the_arithmetic(host):
    with pytest.raises(ValueError, match=r"a number of post_ops\[0\] is 1e\+300"):
        ab.reorder(np.float32([1]), post_ops=[ab.post.binary("add", 1e300)])
