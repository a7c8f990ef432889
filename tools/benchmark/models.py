"""Training steps of whole models, stock and converted: f32 weights, under autocast to bf16."""

import copy
import gc
import importlib
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from amd_backend.torch import convert
from tools.benchmark.results import Row

WARM_UP_STEPS, STEPS, TURNS = 3, 8, 3

Case = tuple[Any, Callable[[Any], Any]]
"""A model with random weights, and what gives its loss on one batch."""


def _resnet() -> Case:
    model = importlib.import_module("torchvision").models.resnet50()
    images = torch.randn(256, 3, 224, 224, device="cuda").to(memory_format=torch.channels_last)
    labels = torch.randint(1000, (256,), device="cuda")
    model = model.to(memory_format=torch.channels_last)
    return model, lambda m: torch.nn.functional.cross_entropy(m(images), labels)


def _gpt() -> Case:
    transformers = importlib.import_module("transformers")
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(use_cache=False))
    tokens = torch.randint(model.config.vocab_size, (16, 1024), device="cuda")
    return model, lambda m: m(tokens, labels=tokens).loss


_CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "stock": lambda model: model,
    "convert": convert,
    "convert, fuse=True": lambda model: convert(model, fuse=True, verbose=False),
}
_MODELS = {
    "ResNet-50, batch 256, channels-last": (_resnet, tuple(_CONVERSIONS)),
    "GPT-2 small, 16 x 1024 tokens": (_gpt, ("stock", "convert")),
}


def model_steps() -> Iterator[Row]:
    """The conversions take turns, each time from the same weights, and keep their best."""
    torch.backends.cudnn.benchmark = True
    for name, (make, conversions) in _MODELS.items():
        model, loss_of = make()
        turns = [
            {c: _train(_CONVERSIONS[c](copy.deepcopy(model).cuda()), loss_of) for c in conversions}
            for _ in range(TURNS)
        ]
        for conversion in conversions:
            row = min((turn[conversion] for turn in turns), key=lambda row: row["time"])
            if not abs(row["loss"] / turns[0]["stock"]["loss"] - 1) < 0.02:
                raise AssertionError(f"{name} with {conversion} has another loss: {turns}")
            yield {"model": name, "conversion": conversion, **row}


def _train(model: Any, loss_of: Callable[[Any], Any]) -> Row:
    """The median microseconds of a step, with the host's part, the peak bytes and the last loss."""
    gc.collect()  # the models of earlier turns would count towards this one's peak
    torch.manual_seed(0)
    optimizer, times = torch.optim.SGD(model.train().parameters(), 1e-3, momentum=0.9), []
    for step in range(WARM_UP_STEPS + STEPS):
        if step == WARM_UP_STEPS:
            torch.cuda.reset_peak_memory_stats()
        torch.cuda.synchronize()
        start = time.perf_counter()
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = loss_of(model)
        loss.backward()
        optimizer.step()
        torch.cuda.synchronize()
        times.append(1e6 * (time.perf_counter() - start))
    median = round(statistics.median(times[WARM_UP_STEPS:]))
    return {"time": median, "memory": torch.cuda.max_memory_allocated(), "loss": loss.item()}
