"""Turn u8 images shaped NHWC into normalized f16 planes, in one reorder."""

import numpy as np

import amd_backend as ab

try:
    import cupy as xp

    xp.zeros(1)  # fails without a GPU
except (ImportError, RuntimeError):
    import numpy as xp


def main() -> None:
    print(f"arrays: {xp.__name__}")
    images = xp.asarray(np.random.default_rng(0).integers(0, 256, (4, 48, 64, 3), "uint8"))
    mean = xp.asarray([123.675, 116.28, 103.53], "float32").reshape(3, 1, 1)
    deviation = xp.asarray([58.395, 57.12, 57.375], "float32").reshape(3, 1, 1)

    # A tag names logical axes, so the images go in as a view shaped (N, C, H, W).
    x = images.transpose(0, 3, 1, 2)
    y = ab.reorder(x, "nchw", dtype="f16", src_zero_point=mean, dst_scale=deviation)

    error = float(abs(y - (x - mean) / deviation).max())
    print(f"{ab.Layout.of(x)} -> {ab.Layout.of(y)}")
    print(f"largest error: {error:.1e}")
    if not (error <= 1e-3 and y.flags.c_contiguous):  # about half of f16's step between 2 and 4
        raise SystemExit("the result is wrong")


if __name__ == "__main__":
    main()
