"""What all maps do with scalars, empty arrays and bad input."""

import pytest

import amd_backend as ab
from tests.support import check, normal


@pytest.mark.parametrize(
    "line",
    [
        "binary a=f32: b=f32: op=add",
        "binary a=f32:0x1 b=f32:5 op=add",
        "prelu_backward dy=f32:0x5 x=f32:0x5 slope=f32:5",
        "shuffle x=f32:2x0x3 groups=4",
        "shuffle x=f64:3x8x0x1x1 groups=4 out=f64:3x8x0x1x1:AbdcE16a16e",
    ],
)
def test_scalars_and_empty_arrays(device, line):
    assert check(line, device).ratio <= 1


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "op is 'pow'", lambda x: ab.binary(x, x, "pow")),
        (ValueError, r"b has shape \(3, 8\)", lambda x: ab.binary(x, x[:3], "add")),
        (TypeError, "neither a nor b is an array", lambda x: ab.binary(2.0, 1.0, "add")),
        (TypeError, "b is None", lambda x: ab.binary(x, None, "add")),
        (TypeError, "b is a list", lambda x: ab.binary(x, [1], "add")),
        (ValueError, r"b is 1e\+60", lambda x: ab.binary(x, 1e60, "add")),
        (ValueError, "out overlaps b", lambda x: ab.binary(x, x[0], "add", out=x)),
        (TypeError, "condition is a bool", lambda x: ab.select(True, x, x)),
        (ValueError, "give axis=1", lambda x: ab.prelu(normal(2, 8, 8), x[0])),
        (ValueError, "slope has 2 axes", lambda x: ab.prelu(x, x, axis=0)),
        (ValueError, r"slope has shape \(4, 8\)", lambda x: ab.prelu(x[0], x)),
        (TypeError, "slope is a float", lambda x: ab.prelu_backward(x, x, 0.5)),
        (TypeError, "x is a NoneType", lambda x: ab.prelu_backward(x, None, x)),
        (TypeError, "arrays is a ndarray", ab.weighted_sum),
        (ValueError, "arrays is empty", lambda x: ab.weighted_sum([])),
        (ValueError, "weights has 1 numbers", lambda x: ab.weighted_sum([x, x], [1])),
        (TypeError, r"weights\[0\] is 'a'", lambda x: ab.weighted_sum([x], ["a"])),
        (TypeError, r"arrays\[1\] is a NoneType", lambda x: ab.weighted_sum([x, None])),
        (ValueError, r"arrays\[20\] has shape", lambda x: ab.weighted_sum([x] * 20 + [x[0]])),
        (ValueError, "groups is 3", lambda x: ab.shuffle(x, 3)),
        (ValueError, "groups is 0", lambda x: ab.shuffle(x, 0)),
        (ValueError, "out overlaps x", lambda x: ab.shuffle(x, 2, out=x)),
    ],
)
def test_bad_input(host, error, message, call):
    with pytest.raises(error, match=message):
        call(normal(4, 8))
