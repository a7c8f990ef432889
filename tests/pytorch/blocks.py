"""Residual blocks written as timm's and transformers' are. torchvision's style is in support."""

import torch
from torch import nn
from torch.nn import functional


class TimmBlock(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 1), nn.BatchNorm2d(outputs)
        self.drop_block, self.act1, self.aa = nn.Identity(), nn.ReLU(inplace=True), nn.Identity()
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 1), nn.BatchNorm2d(outputs)
        self.se, self.act2, self.downsample = None, nn.ReLU(inplace=True), None
        if inputs != outputs:
            self.downsample = nn.Sequential(nn.Conv2d(inputs, outputs, 1), nn.BatchNorm2d(outputs))

    def forward(self, x):
        shortcut = x
        x = self.aa(self.act1(self.drop_block(self.bn1(self.conv1(x)))))
        x = self.bn2(self.conv2(x))
        if self.se is not None:
            x = self.se(x)
        if self.downsample is not None:
            shortcut = self.downsample(shortcut)
        x += shortcut
        return self.act2(x)


class TimmNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.bn1, self.act1 = nn.BatchNorm2d(8), nn.ReLU(inplace=True)
        self.layer1 = nn.Sequential(TimmBlock(8, 16), TimmBlock(16, 16))
        self.fc, self.grad_checkpointing, self.drop_rate = nn.Linear(16, 4), False, 0.0

    def forward_features(self, x):
        x = self.act1(self.bn1(x))
        if self.grad_checkpointing and not torch.jit.is_scripting():
            return torch.utils.checkpoint.checkpoint(self.layer1, x, use_reentrant=False)
        return self.layer1(x)

    def forward_head(self, x, pre_logits=False):
        x = x.mean((2, 3))
        if self.drop_rate:
            x = functional.dropout(x, p=float(self.drop_rate), training=self.training)
        return x if pre_logits else self.fc(x)

    def forward(self, x):
        return self.forward_head(self.forward_features(x))


class ConvLayer(nn.Module):
    def __init__(self, inputs, outputs, activation):
        super().__init__()
        self.convolution = nn.Conv2d(inputs, outputs, 1)
        self.normalization, self.activation = nn.BatchNorm2d(outputs), activation

    def forward(self, hidden_state):
        return self.activation(self.normalization(self.convolution(hidden_state)))


class TransformersBlock(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.shortcut = ConvLayer(inputs, outputs, nn.Identity())
        self.layer = nn.Sequential(
            ConvLayer(inputs, outputs, nn.ReLU()), ConvLayer(outputs, outputs, nn.Identity())
        )
        self.activation = nn.ReLU()

    def forward(self, hidden_state):
        residual = hidden_state
        hidden_state = self.layer(hidden_state)
        residual = self.shortcut(residual)
        hidden_state += residual
        return self.activation(hidden_state)


class Preset(nn.BatchNorm2d):
    def __init__(self):
        super().__init__(8, eps=1e-3)
