"""Tiny models of real architectures, with random weights, beside the stock ones."""

import contextlib
import copy
import functools

import pytest
import torch

import amd_backend.torch as abt
from tests.pytorch.support import counting, declined
from tests.support import require

pytestmark = pytest.mark.slow

DECODER = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "vocab_size": 50}
DECODER |= {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 16, "pad_token_id": 0}


def language_model(family, **options):
    transformers = require("transformers")
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(family, **options))
    tokens = torch.randint(1, 50, (2, 5))
    names = ("input_ids", "decoder_input_ids")[: 1 + (family == "t5")]
    return model.eval(), lambda m, place: m(**dict.fromkeys(names, tokens.to(place)))[0]


def image_model(model):
    images = torch.randn(4, 3, 32, 32)
    return model.eval(), lambda m, place: m(images.to(place))


def from_timm(name, **options):
    return image_model(require("timm").create_model(name, num_classes=4, **options))


def with_frozen_norms():
    layer = require("torchvision").ops.FrozenBatchNorm2d
    return image_model(require("torchvision").models.resnet18(num_classes=4, norm_layer=layer))


def small_convnext():
    """Its block has modules that hold lists."""
    block = require("torchvision").models.convnext.CNBlock(8, 1.0, 0.0)
    return image_model(torch.nn.Sequential(torch.nn.Conv2d(3, 8, 4, 4), block))


def from_diffusers(name, **options):
    sizes = {"block_out_channels": (16, 16), "norm_num_groups": 4, "layers_per_block": 1}
    model, images = getattr(require("diffusers"), name)(**sizes, **options), torch.randn(2, 3, 8, 8)
    timestep = (3,) * ("UNet" in name)
    return model.eval(), lambda m, place: m(images.to(place), *timestep).sample


def blocks(down, up):
    return {"down_block_types": (down,) * 2, "up_block_types": (up,) * 2}


LAYER, RMS, GROUP, BATCH = "native_layer_norm", "_fused_rms_norm", "native_group_norm", "batch_norm"
T5 = {"d_model": 32, "d_kv": 16, "d_ff": 32, "num_layers": 1, "num_heads": 2, "vocab_size": 50}
DECODERS = {"llama": 3, "mistral": 3, "qwen3": 5, "gemma": 3, "phi3": 3}
# Each has its maker, the way to serve it, and how many calls of which operator that serves.
MODELS = {
    **{
        n: (functools.partial(language_model, n, **DECODER), "convert", RMS, c)
        for n, c in DECODERS.items()
    },
    "t5": (lambda: language_model("t5", **T5), "convert", RMS, 7),
    "bert": (lambda: language_model("bert", **DECODER), "enable", LAYER, 3),
    "frozen resnet": (with_frozen_norms, "convert", BATCH, 20),
    "mobilenet": (
        lambda: image_model(require("torchvision").models.mobilenet_v3_small()),
        "convert",
        BATCH,
        34,
    ),
    "torchvision convnext": (small_convnext, "convert", LAYER, 1),
    "convnext": (lambda: from_timm("test_convnext"), "enable", LAYER, 14),
    "vit": (lambda: from_timm("test_vit", img_size=32), "enable", LAYER, 13),
    "efficientnet": (lambda: from_timm("test_efficientnet"), "enable", BATCH, 13),
    "unet": (
        lambda: from_diffusers("UNet2DModel", **blocks("DownBlock2D", "AttnUpBlock2D")),
        "enable",
        GROUP,
        22,
    ),
    "vae": (
        lambda: from_diffusers("AutoencoderKL", **blocks("DownEncoderBlock2D", "UpDecoderBlock2D")),
        "convert",
        GROUP,
        24,
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_it_gives_the_stock_results_with_its_norms_served(place, name):
    def results(model):
        y = run(model, place)
        y.sin().sum().backward()
        gradients = [p.grad for p in model.parameters() if p.grad is not None]
        return y, torch.cat([gradient.flatten() for gradient in gradients])

    make, way, operator, calls = MODELS[name]
    stock, run = make()
    ours = copy.deepcopy(stock.to(place))
    if way == "convert":
        abt.convert(ours, fuse=True)
    with (
        abt.enable(device=place) if way == "enable" else contextlib.nullcontext(),
        counting() as rows,
    ):
        found = results(ours)
    for mine, wanted in zip(found, results(stock), strict=True):
        torch.testing.assert_close(mine, wanted, rtol=0, atol=1e-4 * wanted.abs().max().item())
    assert [row.served for key, row in rows.items() if operator in key] == [calls] * 2
    left_to_cudnn = {"PyTorch is faster on this convolution, with cuDNN"}
    assert declined(rows) <= (left_to_cudnn if place == "cuda" else set())
