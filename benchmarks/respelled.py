"""timm's transformers, spelled so that ncnn's converter can follow them. They compute the same."""

import copy
from typing import Any

import timm
import torch
from timm.models import swin_transformer
from torch import nn


class Attention(nn.Module):
    """timm's, without the move of the batch axis that ncnn's converter cannot follow."""

    def __init__(self, original: Any) -> None:
        super().__init__()
        self.qkv, self.proj, self.heads = original.qkv, original.proj, original.num_heads

    def forward(self, x: torch.Tensor, **_: object) -> torch.Tensor:
        batch, tokens, width = x.shape
        q, k, v = (part.reshape(batch, tokens, self.heads, -1).transpose(1, 2) for part in self.qkv(x).chunk(3, -1))
        mixed = nn.functional.scaled_dot_product_attention(q, k, v)
        return self.proj(mixed.transpose(1, 2).reshape(batch, tokens, width))


class SwinBlock(nn.Module):
    """timm's, with its windows as heads: ncnn has no axis for a batch of them."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        own, self.shift, self.window = block.attn, block.shift_size[0], block.window_size[0]
        self.qkv, self.proj, self.heads = own.qkv, own.proj, own.num_heads
        self.norm1, self.norm2, self.mlp = block.norm1, block.norm2, block.mlp
        self.count = block.input_resolution[0] // self.window
        masks = torch.zeros(self.count**2, 1, 1, 1) if block.attn_mask is None else block.attn_mask[:, None]
        self.mask = nn.Buffer((own._get_rel_pos_bias() + masks).flatten(0, 1)[None].detach())  # noqa: SLF001

    def _rolled(self, x: torch.Tensor, by: int) -> torch.Tensor:
        x = torch.cat([x[:, by:], x[:, :by]], 1) if by else x
        return torch.cat([x[:, :, by:], x[:, :, :by]], 2) if by else x

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        tokens = (x + self._attended(self.norm1(x))).flatten(1, 2)
        return (tokens + self.mlp(self.norm2(tokens))).reshape(x.shape)

    def _attended(self, x: torch.Tensor) -> torch.Tensor:
        n, w, width = self.count, self.window, self.proj.in_features
        windows = self._rolled(x, self.shift).reshape(1, n, w, n, w * width).transpose(2, 3).reshape(1, -1, width)
        parts = (part.reshape(1, n * n, w * w, self.heads, -1) for part in self.qkv(windows).chunk(3, -1))
        q, k, v = (part.transpose(2, 3).reshape(1, n * n * self.heads, w * w, -1) for part in parts)
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, self.mask)
        joined = self.proj(mixed.reshape(1, n * n, self.heads, w * w, -1).transpose(2, 3).reshape(1, -1, width))
        picture = joined.reshape(1, n, n, w, w * width).transpose(2, 3).reshape(1, n * w, n * w, width)
        return self._rolled(picture, -self.shift % (n * w))


class PatchMerging(nn.Module):
    """timm's, in the four axes that ncnn has."""

    def __init__(self, original: Any) -> None:
        super().__init__()
        self.norm, self.reduction = original.norm, original.reduction

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        half, width = x.shape[1] // 2, x.shape[3]
        pairs = x.reshape(1, half, 2, 2 * half, width).transpose(2, 3).reshape(1, half * half, 4 * width)
        return self.reduction(self.norm(pairs)).reshape(1, half, half, -1)


def for_ncnn(model: nn.Module) -> nn.Module:
    model = copy.deepcopy(model)
    for name, module in list(model.named_modules()):
        if isinstance(module, timm.layers.Attention):
            model.set_submodule(name, Attention(module))
        elif isinstance(module, swin_transformer.PatchMerging):
            model.set_submodule(name, PatchMerging(module))
        elif isinstance(module, swin_transformer.SwinTransformerBlock):
            model.set_submodule(name, SwinBlock(module))
    return model
