"""Our own backbones' features for one image, arranged so that onnxruntime has less to do.

T is the number of tokens, and D their width.
"""

from typing import Any

import torch
from torch import Tensor, nn


def streamlined(module: Any) -> nn.Module:
    """Any other backbone stays as it is."""
    if getattr(module, "pretrained_cfg", {}).get("architecture", "").endswith("_dinov2"):
        return _Dinov2(module)
    if type(inner := getattr(module, "model", None)).__name__ == "SiglipVisionModel":
        return _Siglip(inner)
    unchanged: nn.Module = module
    return unchanged


class _Siglip(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.qkv = nn.ModuleList(_joined(layer.self_attn) for layer in model.encoder.layers)

    def forward(self, image: Tensor) -> Tensor:
        tokens = self.model.embeddings(image)  # [1, T, D]
        for layer, qkv in zip(self.model.encoder.layers, self.qkv, strict=True):
            attention = layer.self_attn
            mixed = qkv(layer.layer_norm1(tokens))
            tokens = tokens + attention.out_proj(_attended(mixed, attention.num_heads))
            tokens = tokens + layer.mlp(layer.layer_norm2(tokens))
        # Only their direction means anything, also to the features of words.
        return nn.functional.normalize(self.model.head(self.model.post_layernorm(tokens)))


class _Dinov2(nn.Module):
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
            tokens = self._through(block, tokens)
        # Of the last block only the class token is used, so the others are not worked out.
        summary = self.norm(self._through(self.blocks[-1], tokens, count=1))[:, 0]
        # The mean patch adds half a point in cross-validation.
        patches = self.norm(tokens)[:, self.model.num_prefix_tokens :].mean(dim=1)
        return torch.cat([summary, patches], dim=1)  # [1, 2D]

    def _through(self, block: Any, tokens: Tensor, count: int | None = None) -> Tensor:
        mixed = block.attn.qkv(block.norm1(tokens))
        tokens = tokens[:, :count] + block.attn.proj(_attended(mixed, block.attn.num_heads, count))
        result: Tensor = tokens + block.mlp(block.norm2(tokens))
        return result


def _attended(mixed: Tensor, heads: int, count: int | None = None) -> Tensor:
    """From queries, keys and values [1, T, 3D] to the first `count` tokens' attention."""
    queries, keys, values = mixed.reshape(mixed.shape[1], 3 * heads, -1).transpose(0, 1).chunk(3)
    scores = queries[:, :count] @ keys.transpose(1, 2) * keys.shape[2] ** -0.5  # [heads, T, T]
    return torch.matmul(scores.softmax(dim=-1), values).transpose(0, 1).flatten(1)[None]


@torch.no_grad()
def _joined(attention: Any) -> nn.Linear:
    """One product in place of three."""
    parts = attention.q_proj, attention.k_proj, attention.v_proj
    joined = nn.Linear(attention.embed_dim, 3 * attention.embed_dim)
    joined.weight.copy_(torch.cat([part.weight for part in parts]))
    joined.bias.copy_(torch.cat([part.bias for part in parts]))
    return joined


@torch.no_grad()
def _scale(layer: nn.Linear, factors: Tensor) -> None:
    """Fold a scaling of the layer's outputs into its weights."""
    layer.weight.mul_(factors[:, None])
    layer.bias.mul_(factors)
