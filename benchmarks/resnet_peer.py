"""ResNet-50 in PyTorch, and the photos as it takes them."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn


def _unit(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))


class _Block(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        first, second, third = _unit(inputs, width, 1), _unit(width, width, 3, stride), _unit(width, 4 * width, 1)
        self.path = nn.Sequential(first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True), third)
        self.shortcut = nn.Identity() if inputs == 4 * width else _unit(inputs, 4 * width, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return self.path(x).add_(self.shortcut(x)).relu_()


def resnet50() -> nn.Module:
    layers, channels = [_unit(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)], 64
    for stage, depth in enumerate((3, 4, 6, 3)):
        for index in range(depth):
            layers.append(_Block(channels, 64 << stage, 2 if stage and not index else 1))
            channels = 256 << stage
    return nn.Sequential(*layers).eval()


class Photos(torch.utils.data.Dataset):
    def __init__(self, files: list[Path]) -> None:
        self.files = files

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> Tensor:
        photo = ImageOps.fit(Image.open(self.files[index]).convert("RGB"), (448, 448), Image.Resampling.BILINEAR)
        return (torch.from_numpy(np.array(photo)).permute(2, 0, 1).contiguous() / 255 - 0.45) / 0.225
