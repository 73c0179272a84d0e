"""The networks that torchvision and transformers do not supply."""

from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional


def tiny_mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 8))


class Recurrent(nn.Module):
    def __init__(self, cell: type[nn.LSTM] | type[nn.GRU], features: int, width: int) -> None:
        super().__init__()
        self.layers = cell(features, width, num_layers=2, batch_first=True)

    def forward(self, steps: torch.Tensor) -> torch.Tensor:
        return self.layers(steps)[0]


def double_convolution(inputs: int, outputs: int) -> nn.Module:
    layers: list[nn.Module] = []
    for channels in (inputs, outputs):
        layers += [nn.Conv2d(channels, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    """Segments at half resolution, climbing back by transposed convolutions and a last bilinear resize."""

    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256), classes: int = 21) -> None:
        super().__init__()
        levels = list(pairwise(widths))
        self.stem = nn.Conv2d(3, widths[0], 3, stride=2, padding=1)
        self.down = nn.ModuleList(double_convolution(narrow, wide) for narrow, wide in levels)
        self.up = nn.ModuleList(nn.ConvTranspose2d(wide, narrow, 2, stride=2) for narrow, wide in reversed(levels))
        self.merge = nn.ModuleList(double_convolution(2 * narrow, narrow) for narrow, _ in reversed(levels))
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        features = self.stem(image)
        skips = []
        for down in self.down:
            skips.append(features)
            features = down(functional.max_pool2d(features, 2))
        for up, merge in zip(self.up, self.merge, strict=True):
            features = merge(torch.cat([skips.pop(), up(features)], dim=1))
        return functional.interpolate(self.head(features), scale_factor=2.0, mode="bilinear")


class Segmenter(nn.Module):
    """A torchvision segmentation model that returns its logits alone."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.network(image)["out"]
