"""Quantize a linear layer to int4 in groups, and run it on one row and on many."""

import numpy as np

import amd_backend as ab

try:
    import cupy as xp

    xp.zeros(1)  # fails without a GPU
except (ImportError, RuntimeError):
    import numpy as xp

INPUTS, OUTPUTS, GROUP = 512, 256, 128


def main() -> None:
    print(f"arrays: {xp.__name__}")
    random = np.random.default_rng(0)
    weight = xp.asarray(random.standard_normal((OUTPUTS, INPUTS)) / INPUTS**0.5, "float16")
    bias = xp.asarray(random.standard_normal(OUTPUTS), "float16")

    # "ba" keeps each output's weights together, as the layer has them, which is quickest to read.
    scales = xp.empty((INPUTS // GROUP, OUTPUTS), "float16")
    packed = ab.reorder(
        weight.T, "ba", dtype="s4", dst_scale="dynamic", group=(GROUP, 1), out={"dst_scale": scales}
    )
    print(f"{weight.nbytes} bytes -> {packed} and {scales.nbytes} bytes of scales")
    restored = ab.reorder(packed, dtype="f32", src_scale=scales, group=(GROUP, 1))

    relu = [ab.post.eltwise("relu")]
    for rows in (1, 48):
        x = xp.asarray(random.standard_normal((rows, INPUTS)), "float16")
        y = ab.matmul(x, packed, bias, weights_scale=scales, group=(GROUP, 1), post_ops=relu)
        exact, original = (
            xp.maximum(x.astype("float32") @ w + bias, 0) for w in (restored, weight.T)
        )
        lost = float(xp.linalg.norm(y - original) / xp.linalg.norm(original))
        print(f"{rows:2} rows: quantizing changed the result by {lost:.1%}")
        if not (xp.allclose(y, exact, rtol=1e-3, atol=1e-4) and lost < 0.15):
            raise SystemExit("the result is wrong")


if __name__ == "__main__":
    main()
