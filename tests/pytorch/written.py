"""Models whose forward a test writes, to try fusion on."""

import types

import torch
from torch import nn

import amd_backend.torch as abt

RESNET_FUSIONS = [
    "1 + relu",
    "3.bn1 + relu",
    "3.bn2 + add + relu",
    "4.bn1 + relu",
    "4.bn2 + add + relu",
]
settings = types.SimpleNamespace(scale=1.0)


class Written(nn.Module):
    """Some layers, put together by a function."""

    offset = 0.0

    def __init__(self, body, **attributes):
        super().__init__()
        self.bn, self.conv, self.body = nn.BatchNorm2d(8), nn.Conv2d(8, 8, 1), body
        self.tail = nn.Sequential(nn.BatchNorm2d(8), nn.ReLU(), nn.BatchNorm2d(8), nn.Identity())
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x):
        return self.body(self, x)

    def shifted(self, x, by=1):
        return x + by

    @property
    def live_scale(self):
        return settings.scale


class Calls(nn.Module):
    """A submodule that does whatever it is told, which fusion cannot see into."""

    def __init__(self, action):
        super().__init__()
        self.action, self.calls = action, 0

    def forward(self, *arguments):
        self.calls += 1
        return self.action(*arguments)


def images(place="cpu"):
    return torch.randn(4, 8, 6, 6, device=place) + 0.5


def pair(make):
    """A stock model and a fused one, made separately so that neither refers to the other."""
    torch.manual_seed(0)
    stock = make()
    torch.manual_seed(0)
    return stock, abt.convert(make(), fuse=True, verbose=False)


def own_fusions(model):
    return ", ".join(fusion for fusion in abt.fusions(model) if fusion != "tail.0 + relu")


def relus_run(model, x):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        model(x)
    return sum("relu" in event.name for event in profile.events())


def doubled(x):
    return 2 * x
