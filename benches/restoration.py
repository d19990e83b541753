"""Networks that make pictures, which no package here has. Their layers are the published ones, with random weights."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional


def conv(inputs: int, outputs: int) -> Any:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


class Residual(nn.Module):  # type: ignore[misc]
    def __init__(self, *layers: Any, scale: float = 1.0, shortcut: Any = None) -> None:
        super().__init__()
        self.body, self.scale, self.shortcut = nn.Sequential(*layers), scale, shortcut or nn.Identity()

    def forward(self, x: Any) -> Any:
        change = self.body(x)
        return self.shortcut(x) + (change if self.scale == 1 else self.scale * change)


class Dense(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.growing, self.last = nn.ModuleList(conv(64 + 32 * i, 32) for i in range(4)), conv(192, 64)

    def forward(self, x: Any) -> Any:
        seen = [x]
        for layer in self.growing:
            seen.append(functional.leaky_relu(layer(torch.cat(seen, 1)), 0.2))
        return x + 0.2 * self.last(torch.cat(seen, 1))


class PixelAttention(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Any) -> Any:
        q, k, v = self.qkv(x.flatten(2).transpose(1, 2))[:, None].chunk(3, -1)
        return self.out(functional.scaled_dot_product_attention(q, k, v)[:, 0]).transpose(1, 2).reshape(x.shape)


def real_esrgan() -> Any:
    """The one of six blocks, for drawings."""
    trunk = Residual(*(Residual(Dense(), Dense(), Dense(), scale=0.2) for _ in range(6)), conv(64, 64))
    doublings = [nn.Sequential(nn.Upsample(scale_factor=2), conv(64, 64), nn.LeakyReLU(0.2)) for _ in range(2)]
    return nn.Sequential(conv(3, 64), trunk, *doublings, conv(64, 64), nn.LeakyReLU(0.2), conv(64, 3))


def vae_decoder() -> Any:
    """Stable Diffusion's."""

    def layer(inputs: int, outputs: int) -> Any:
        return nn.Sequential(nn.GroupNorm(32, inputs, 1e-6), nn.SiLU(), conv(inputs, outputs))

    def block(inputs: int, outputs: int) -> Any:
        shortcut = None if inputs == outputs else nn.Conv2d(inputs, outputs, 1)
        return Residual(layer(inputs, outputs), layer(outputs, outputs), shortcut=shortcut)

    attention = Residual(nn.GroupNorm(32, 512, 1e-6), PixelAttention(512))
    layers = [conv(4, 512), block(512, 512), attention, block(512, 512)]
    for inputs, width in [(512, 512), (512, 512), (512, 256), (256, 128)]:
        layers += [block(inputs, width), block(width, width), block(width, width)]
        if width > 128:
            layers += [nn.Upsample(scale_factor=2), conv(width, width)]
    return nn.Sequential(*layers, layer(128, 3))
