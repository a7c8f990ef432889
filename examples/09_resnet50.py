"""Classify an image with microsoft/resnet-50, in which each layer is one fused convolution.

It needs huggingface_hub, safetensors and Pillow: pip install ".[examples]"
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import snapshot_download
from PIL import Image
from safetensors.numpy import load_file

import amd_backend as ab

try:
    import cupy as xp

    xp.zeros(1)  # fails without a GPU
except (ImportError, RuntimeError):
    import numpy as xp

Array = Any
MODEL, FILES = "microsoft/resnet-50", ["config.json", "model.safetensors"]
DEPTHS, EPS = (3, 4, 6, 3), 1e-5
MEAN, DEVIATION = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)  # ImageNet's, out of 255
CROP = 0.875  # of the image's shorter side
RELU = ab.post.eltwise("relu")


def fold_batch_norms(p: dict[str, Array]) -> dict[str, tuple[Array, Array]]:
    """Each layer's weights and bias, with the batch norm that follows it folded in."""
    layers = {"classifier": (p["classifier.1.weight"].T, p["classifier.1.bias"])}
    for name in (key.removesuffix(".convolution.weight") for key in p if ".convolution." in key):
        scale, shift, mean, variance = (
            p[f"{name}.normalization.{part}"]
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        deviation = ab.binary(variance, EPS, "add", post_ops=[ab.post.eltwise("sqrt")])
        factor = ab.binary(scale, deviation, "div")
        weights = p[f"{name}.convolution.weight"]
        layers[name] = (
            ab.reorder(weights, "nhwc", src_scale=factor.reshape(-1, 1, 1, 1)),
            ab.binary(shift, ab.binary(mean, factor, "mul"), "sub"),
        )
    return layers


def resnet50(layers: dict[str, tuple[Array, Array]], x: Array) -> Array:
    """The logits of normalized images shaped (N, 3, H, W)."""

    def layer(name: str, x: Array, stride: int = 1, then: Sequence[Any] = ()) -> Array:
        weights, bias = layers[f"resnet.{name}"]
        padding = weights.shape[-1] // 2
        return ab.convolution(x, weights, bias, stride=stride, padding=padding, post_ops=then)

    x = ab.pool(layer("embedder.embedder", x, 2, [RELU]), "max", 3, stride=2, padding=1)
    for stage, depth in enumerate(DEPTHS):
        for index in range(depth):
            block = f"encoder.stages.{stage}.layers.{index}"
            stride = 2 if stage > 0 and index == 0 else 1
            shortcut = layer(f"{block}.shortcut", x, stride) if index == 0 else x
            x = layer(f"{block}.layer.0", x, 1, [RELU])
            x = layer(f"{block}.layer.1", x, stride, [RELU])
            x = layer(f"{block}.layer.2", x, 1, [ab.post.binary("add", shortcut), RELU])
    return ab.matmul(ab.reduce(x, "mean", (2, 3)), *layers["classifier"])


def read_image(path: Path, size: int) -> Array:
    """A square from its middle, as a normalized channels-last batch of one."""
    image = Image.open(path).convert("RGB")
    side = CROP * min(image.size)
    left, top = (image.width - side) / 2, (image.height - side) / 2
    image = image.resize((size, size), box=(left, top, left + side, top + side))
    pixels = xp.asarray(np.asarray(image))[None].transpose(0, 3, 1, 2)
    mean, deviation = (xp.asarray(v, "float32").reshape(3, 1, 1) for v in (MEAN, DEVIATION))
    return ab.reorder(pixels, "nhwc", dtype="f32", src_zero_point=mean, dst_scale=deviation)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path)
    parser.add_argument("--size", type=int, default=224, help="in pixels; smaller is quicker")
    parser.add_argument("--model", help=f"a folder with {' and '.join(FILES)}, to download nothing")
    options = parser.parse_args()

    print(f"arrays: {xp.__name__}")
    x = read_image(options.image, options.size)
    folder = Path(options.model or snapshot_download(MODEL, allow_patterns=FILES))
    labels = json.loads((folder / "config.json").read_text())["id2label"]
    parameters = load_file(folder / "model.safetensors")
    layers = fold_batch_norms({name: xp.asarray(array) for name, array in parameters.items()})

    probabilities = ab.softmax(resnet50(layers, x), axis=1)[0].tolist()
    for index in sorted(range(len(labels)), key=lambda index: -probabilities[index])[:5]:
        print(f"{probabilities[index]:7.2%}  {labels[str(index)]}")


if __name__ == "__main__":
    main()
