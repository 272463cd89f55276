"""DINOv2's features for one image, arranged so that onnxruntime has less to do."""

from typing import Any

import torch
from torch import Tensor, nn


def streamlined(model: Any) -> nn.Module:
    """Any other backbone stays as it is."""
    architecture = getattr(model, "pretrained_cfg", {}).get("architecture", "")
    module: nn.Module = Streamlined(model) if architecture.endswith("_dinov2") else model
    return module


class Streamlined(nn.Module):
    """T is the number of tokens, and D their width."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        # Without its blocks and its last norm, the model only turns an image into tokens.
        self.model, self.blocks, self.norm = model, model.blocks, model.norm
        model.blocks, model.norm = nn.Sequential(), nn.Identity()
        for block in self.blocks:
            _scale(block.attn.proj, block.ls1.gamma)
            _scale(block.mlp.fc2, block.ls2.gamma)

    def forward(self, image: Tensor) -> Tensor:
        tokens = self.model.forward_features(image)  # [1, T, D]
        for block in self.blocks[:-1]:
            tokens = _through(block, tokens, tokens.shape[1])
        # Of the last block only the class token is used, so the others are not worked out.
        summary = self.norm(_through(self.blocks[-1], tokens, 1))[:, 0]
        # The mean patch adds half a point in cross-validation.
        patches = self.norm(tokens)[:, self.model.num_prefix_tokens :].mean(dim=1)
        return torch.cat([summary, patches], dim=1)  # [1, 2D]


def _through(block: Any, tokens: Tensor, count: int) -> Tensor:
    """The block's output for the first `count` tokens."""
    attention = block.attn
    mixed = attention.qkv(block.norm1(tokens)).reshape(tokens.shape[1], 3 * attention.num_heads, -1)
    queries, keys, values = mixed.transpose(0, 1).chunk(3)  # each [heads, T, D / heads]
    weights = (queries[:, :count] @ keys.transpose(1, 2) * attention.scale).softmax(dim=-1)
    attended = (weights @ values).transpose(0, 1).reshape(1, count, -1)
    tokens = tokens[:, :count] + attention.proj(attended)
    result: Tensor = tokens + block.mlp(block.norm2(tokens))
    return result


@torch.no_grad()
def _scale(layer: nn.Linear, factors: Tensor) -> None:
    """Fold a scaling of the layer's outputs into its weights."""
    layer.weight.mul_(factors[:, None])
    layer.bias.mul_(factors)
