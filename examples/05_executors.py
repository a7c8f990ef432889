"""Plan batch norm once, and run it forward and backward in memory that the caller owns."""

import numpy as np

import amd_backend as ab

try:
    import cupy as xp

    xp.zeros(1)  # fails without a GPU
except (ImportError, RuntimeError):
    import numpy as xp

SHAPE = (8, 16, 14, 14)
OTHER_AXES = (0, 2, 3)


def main() -> None:
    print(f"arrays: {xp.__name__}")

    # Plan, from layouts alone. Without a device, it is for the current GPU.
    device = "host" if xp is np else None
    forward = ab.BatchNormForward(ab.Layout(SHAPE, "f32"), activation="relu", device=device)
    backward = ab.BatchNormBackward(forward)
    print(f"workspace: {forward.workspace_size} bytes, as {dict(forward.partition)}")
    print(f"scratch: {forward.scratch_size} bytes forward, {backward.scratch_size} backward")

    # Allocate, once. The workspace links the two passes; scratch carries nothing between them.
    y, dx = xp.empty(SHAPE, "float32"), xp.empty(SHAPE, "float32")
    workspace = xp.empty(forward.workspace_size, "uint8")
    scratch = xp.empty(max(forward.scratch_size, backward.scratch_size), "uint8")
    offset, nbytes = forward.partition["mean"]
    mean = workspace[offset : offset + nbytes].view("float32")

    rng = np.random.default_rng(0)
    for step in range(3):
        x = xp.asarray(rng.normal(step, 2, SHAPE), "float32")
        dy = xp.asarray(rng.standard_normal(SHAPE), "float32")
        forward.execute(x, y=y, workspace=workspace, scratch=scratch)
        backward.execute(dy, x=x, dx=dx, workspace=workspace, scratch=scratch)

        deviation = xp.sqrt(x.var(OTHER_AXES, keepdims=True) + 1e-5)
        h, gated = (x - x.mean(OTHER_AXES, keepdims=True)) / deviation, dy * (y > 0)
        centred = gated - gated.mean(OTHER_AXES, keepdims=True)
        expected_dx = (centred - h * (gated * h).mean(OTHER_AXES, keepdims=True)) / deviation
        pairs = (mean, x.mean(OTHER_AXES)), (y, xp.maximum(h, 0)), (dx, expected_dx)
        if not all(xp.allclose(got, expected, atol=1e-4) for got, expected in pairs):
            raise SystemExit("the result is wrong")
        print(f"step {step}: the mean of channel 0 is {float(mean[0]):.3f}")


if __name__ == "__main__":
    main()
