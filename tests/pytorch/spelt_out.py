"""Norms that are written out in PyTorch's elementary operations, in the ways that models do."""

import torch
from torch import nn


class Weighted(nn.Module):
    def __init__(self, size, eps=1e-6):
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.rand(size) + 0.5), eps
        self.bias = nn.Parameter(torch.randn(size))


class Llama(Weighted):
    def forward(self, x):
        given, wide = x.dtype, x.to(torch.float32)
        unit = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + self.eps)
        return self.weight * unit.to(given)


class Gemma(Weighted):
    def unit(self, x):
        return x / (self.eps + (x * x).mean(dim=-1, keepdim=True)).sqrt()

    def forward(self, x):
        return (self.unit(x.float()) * (1.0 + self.weight.float())).type_as(x)


class T5(Weighted):
    def forward(self, x):
        x = x * (x.float().square().mean([-1], True) + self.eps) ** -0.5
        if self.weight.dtype in [torch.float16, torch.bfloat16]:
            x = x.to(dtype=self.weight.dtype)
        return self.weight * x


class Bare(Weighted):
    def forward(self, x):
        return x * torch.rsqrt(torch.mean(x**2, -1, keepdim=True) + 1e-5)


class Bert(Weighted):
    def forward(self, x):
        centred = x - x.mean(-1, keepdim=True)
        deviation = torch.sqrt(centred.pow(2).mean(-1, keepdim=True) + self.eps)
        return self.weight * (centred / deviation) + self.bias


class ByVariance(Weighted):
    def forward(self, x):
        gain = self.weight * (x.var(-1, unbiased=False, keepdim=True) + self.eps).rsqrt()
        return x * gain + (self.bias - x.mean(-1, keepdim=True) * gain)


class Frozen(nn.Module):
    def __init__(self, size):
        super().__init__()
        for name in ("gain", "offset", "centre", "spread"):
            self.register_buffer(name, torch.rand(size) + 0.5)

    def forward(self, x):
        scale = self.gain * (self.spread + 1e-5).rsqrt()
        shift = self.offset - self.centre * scale
        return x * scale.reshape(1, -1, 1, 1) + shift[None, :, None, None]
