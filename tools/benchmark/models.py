"""The models whose steps are timed. They have random weights."""

import importlib
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import nn


class Workload(NamedTuple):
    model: Any
    loss: Callable[[Any], Any]
    """Runs a model on the one batch."""
    autocast: bool = True
    """To bf16. If not, the weights are bf16."""


def _classifier(name: str, batch: int) -> Workload:
    model = importlib.import_module("torchvision").models.get_model(name)
    images = torch.randn(batch, 3, 224, 224).to(memory_format=torch.channels_last)
    labels = torch.randint(1000, (batch,))
    model = model.to(memory_format=torch.channels_last)
    return Workload(model, lambda m: nn.functional.cross_entropy(m(images), labels))


def _language_model(family: str, tokens: tuple[int, int], autocast: bool, **sizes: Any) -> Workload:
    transformers = importlib.import_module("transformers")
    config = transformers.AutoConfig.for_model(family, use_cache=False, **sizes)
    model = transformers.AutoModelForCausalLM.from_config(config)
    text = torch.randint(config.vocab_size, tokens)
    return Workload(
        model if autocast else model.bfloat16(), lambda m: m(text, labels=text).loss, autocast
    )


def _normalized_convolution(inputs: int, outputs: int) -> list[Any]:
    return [nn.GroupNorm(32, inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, padding=1)]


class _Residual(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        first, second = (_normalized_convolution(width, outputs) for width in (inputs, outputs))
        self.body = nn.Sequential(*first, *second)
        self.shortcut = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, x: Any) -> Any:
        return self.body(x) + self.shortcut(x)


def _decoder() -> Workload:
    """That of a diffusion model's VAE, without its attention. It is not trained."""
    model, width = nn.Sequential(nn.Conv2d(4, 512, 3, padding=1)), 512
    for stage, outputs in enumerate((512, 512, 256, 128)):
        if stage:
            model.extend([nn.Upsample(scale_factor=2), nn.Conv2d(width, width, 3, padding=1)])
        model.extend(_Residual(inputs, outputs) for inputs in (width, outputs, outputs))
        width = outputs
    model.extend(_normalized_convolution(width, 3)).bfloat16().eval().requires_grad_(False)
    latent = torch.randn(1, 4, 128, 128, dtype=torch.bfloat16)
    return Workload(model, lambda m: m(latent).float().std(), autocast=False)


_LLAMA = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 8}
_LLAMA |= {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256}
_EAGER, _UNFUSED = ("stock", "enabled", "converted", "fused"), ("stock", "enabled", "converted")
_COMPILED = ("compiled", "fused and compiled")
_VENDOR_OFF = ("stock", "vendor off", "vendor off, enabled", "vendor off, enabled, fused")

# Each has the ways to run it. The others are compared with the first.
MODELS: dict[str, tuple[Callable[[], Workload], tuple[str, ...]]] = {
    "ResNet-50, batch 256": (partial(_classifier, "resnet50", 256), _EAGER),
    "ResNet-50, batch 16": (partial(_classifier, "resnet50", 16), _EAGER),
    "MobileNetV2, batch 128": (partial(_classifier, "mobilenet_v2", 128), _EAGER),
    "EfficientNet-B0, batch 128": (partial(_classifier, "efficientnet_b0", 128), _EAGER),
    "ConvNeXt-T, batch 64": (partial(_classifier, "convnext_tiny", 64), _UNFUSED),
    "GPT-2 small, 16 x 1024 tokens": (partial(_language_model, "gpt2", (16, 1024), True), _UNFUSED),
    "Llama, 8 layers, 4 x 2048 tokens": (
        partial(_language_model, "llama", (4, 2048), False, tie_word_embeddings=True, **_LLAMA),
        _UNFUSED,
    ),
    "VAE decode to 1024 x 1024": (_decoder, _EAGER),
    "ResNet-50, batch 256, on our convolution": (
        partial(_classifier, "resnet50", 256),
        _VENDOR_OFF,
    ),
    "VAE decode, on our convolution": (_decoder, _VENDOR_OFF),
    "ResNet-50, batch 256, under torch.compile": (partial(_classifier, "resnet50", 256), _COMPILED),
    "VAE decode, under torch.compile": (_decoder, _COMPILED),
}


def matching_models(pattern: str) -> list[str]:
    if names := list(filter(re.compile(pattern).search, MODELS)):
        return names
    raise ValueError(f"no model matches {pattern!r}")
