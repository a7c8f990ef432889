"""Quantize weights to int4 in groups, save the packed bytes, load them and unpack them."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import amd_backend as ab

try:
    import cupy as xp

    xp.zeros(1)  # fails without a GPU
except (ImportError, RuntimeError):
    import numpy as xp

Array = Any
ROWS, COLUMNS, GROUP = 64, 512, 128


def save(folder: Path, packed: ab.Packed, scales: Array) -> None:
    layout = packed.layout
    fields = {"shape": layout.shape, "dtype": layout.dtype, "tag": layout.tag}
    (folder / "layout.json").write_text(json.dumps(fields))
    xp.save(folder / "data.npy", packed.data)
    xp.save(folder / "scales.npy", scales)


def load(folder: Path) -> tuple[ab.Packed, Array]:
    layout = ab.Layout(**json.loads((folder / "layout.json").read_text()))
    return ab.Packed(xp.load(folder / "data.npy"), layout), xp.load(folder / "scales.npy")


def main() -> None:
    print(f"arrays: {xp.__name__}")
    weights = xp.asarray(np.random.default_rng(0).standard_normal((ROWS, COLUMNS)), "float32")
    scales = abs(weights).reshape(ROWS, -1, GROUP).max(axis=2) / 7
    packed = ab.reorder(weights, dtype="s4", dst_scale=scales, group=(1, GROUP))
    print(f"{weights.nbytes} bytes -> {packed}")

    with tempfile.TemporaryDirectory() as folder:
        save(Path(folder), packed, scales)
        loaded, loaded_scales = load(Path(folder))
    restored = ab.reorder(loaded, dtype="f32", src_scale=loaded_scales, group=(1, GROUP))

    error = float((abs(restored - weights) / scales.repeat(GROUP, axis=1)).max())
    print(f"largest error: {error:.3f} quantization steps")
    if not error <= 0.501:
        raise SystemExit("the result is wrong")


if __name__ == "__main__":
    main()
