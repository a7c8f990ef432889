"""Add a residual, apply RMS norm and quantize each row to fp8, in one call."""

import numpy as np

import amd_backend as ab

try:
    import cupy as xp

    xp.zeros(1)  # fails without a GPU
except (ImportError, RuntimeError):
    import numpy as xp

TOKENS, WIDTH, EPS = 16, 1024, 1e-6


def main() -> None:
    print(f"arrays: {xp.__name__}")
    rng = np.random.default_rng(0)
    x = xp.asarray(rng.standard_normal((TOKENS, WIDTH)), "float16")
    residual = xp.asarray(rng.standard_normal((TOKENS, WIDTH)), "float16")
    scale = xp.asarray(rng.uniform(0.5, 1.5, WIDTH), "float16")
    total = (x + residual).astype("float32")
    expected = scale * total / xp.sqrt((total * total).mean(axis=1, keepdims=True) + EPS)

    # The sum replaces the residual, ready for the next layer.
    y, saved = ab.rms_norm_forward(
        x,
        scale,
        eps=EPS,
        residual=residual,
        dtype="f8_e4m3",
        dst_scale="dynamic",
        out={"x": residual},
    )
    print(f"y: {ab.Layout.of(y)}")
    print(f"scales: {ab.Layout.of(saved.dst_scale)}")

    # CuPy cannot compute on fp8, so a reorder brings the values back.
    restored = ab.reorder(y, dtype="f32", src_scale=saved.dst_scale)
    error = float((abs(restored - expected) / (abs(expected) + saved.dst_scale)).max())
    print(f"largest relative error: {error:.3f}")
    if not (error <= 2**-4 and (residual == total).all()):  # e4m3 has three bits of fraction
        raise SystemExit("the result is wrong")


if __name__ == "__main__":
    main()
