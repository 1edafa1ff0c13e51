"""Transformers, recurrent networks and others. MiniLM has its published weights, and the rest seeded random ones."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
from torch import nn
from torchvision.models import optical_flow

from tools.zoo.exporting import Calling, Export, by_dynamo, by_script, calibrated, photo

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def from_timm(name: str, export: Any, path: Path, size: int = 224, **options: Any) -> Sequence[Any]:
    return export(calibrated(timm.create_model(name), torch.rand(2, 3, size, size)), path, photo(size), **options)


def sentences() -> list[torch.Tensor]:
    from transformers import AutoTokenizer

    texts = ["A cat sleeps on the warm windowsill all afternoon.", "Shaders are small programs."]
    tokens = AutoTokenizer.from_pretrained(MINILM)(texts, padding=True, return_tensors="pt")
    return [tokens[name] for name in ("input_ids", "attention_mask", "token_type_ids")]


def _minilm(path: Path) -> Sequence[Any]:
    from transformers import AutoModel

    call = Calling(AutoModel.from_pretrained(MINILM), lambda model, *tokens: model(*tokens)[:2])
    free = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    return by_dynamo(call, path, *sentences(), dynamic_shapes=((free, free, free),))


def _raft(export: Any, path: Path) -> Sequence[Any]:
    call = Calling(optical_flow.raft_small(), lambda model, first, second: model(first, second)[-1])
    first = 2 * photo(128, 160) - 1
    return export(call, path, first, first.roll(3, -1))


class Crnn(nn.Module):
    """Reads a line of text."""

    def __init__(self, recurrent: type[nn.LSTM | nn.GRU] = nn.LSTM) -> None:
        super().__init__()
        stages = [(1, 32, (2, 2)), (32, 64, (2, 2)), (64, 128, (2, 1)), (128, 128, (4, 1))]
        self.features = nn.Sequential(
            *(
                nn.Sequential(nn.Conv2d(c, k, 3, padding=1), nn.BatchNorm2d(k), nn.ReLU(), nn.MaxPool2d(pool))
                for c, k, pool in stages
            )
        )
        self.context, self.letters = recurrent(128, 256, num_layers=2, bidirectional=True), nn.Linear(512, 37)

    def forward(self, line: torch.Tensor) -> torch.Tensor:
        columns = self.features(line).squeeze(2).permute(2, 0, 1)
        return self.letters(self.context(columns)[0]).log_softmax(-1)


def _crnn(export: Any, path: Path) -> Sequence[Any]:
    line = photo(32, 160)[:, :1]
    return export(calibrated(Crnn(), line), path, line)


def _upscaler(path: Path) -> Sequence[Any]:
    def on_bytes(model: nn.Module, pixels: torch.Tensor) -> torch.Tensor:
        picture = pixels.permute(0, 3, 1, 2).float() / 255
        larger = model(picture) + nn.functional.interpolate(picture, scale_factor=2, mode="bicubic")
        return (larger * 255).round().clamp(0, 255).to(torch.uint8).permute(0, 2, 3, 1)

    body = nn.Conv2d(3, 64, 5, padding=2), nn.PReLU(64), nn.Conv2d(64, 12, 3, padding=1), nn.PixelShuffle(2)
    pixels = (photo(96, 128).permute(0, 2, 3, 1) * 255).to(torch.uint8).contiguous()
    free = dict.fromkeys((1, 2), torch.export.Dim.DYNAMIC)
    return by_dynamo(Calling(nn.Sequential(*body), on_bytes), path, pixels, dynamic_shapes=((free,),))


EXPORTS: dict[str, Export] = {
    "vit_opset23": partial(from_timm, "vit_tiny_patch16_224", by_dynamo, opset_version=23),
    "vit": partial(from_timm, "vit_tiny_patch16_224", by_dynamo),
    "vit_script": partial(from_timm, "vit_tiny_patch16_224", by_script),
    "vit_opset14": partial(from_timm, "vit_tiny_patch16_224", by_script, opset_version=14),
    "swin": partial(from_timm, "swin_tiny_patch4_window7_224", by_dynamo),
    "minilm": _minilm,
    "raft": partial(_raft, by_dynamo),
    "raft_script": partial(_raft, by_script),
    "crnn": partial(_crnn, by_dynamo),
    "crnn_script": partial(_crnn, by_script),
    "upscaler_uint8": _upscaler,
}
