"""Attention for a tree of tokens that hangs off a shared prefix.

transformers calls `attend` in each layer, in place of its own attention. Keys and values stay
here, not in its cache classes, so the prefix's are never copied.
"""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

BLOCK = 32
"""Neighbouring tokens have nearly the same ancestors, so this many share one list of keys."""

Memory = dict[Any, tuple[Tensor, Tensor]]
"""Each attention layer's keys and values, as (tokens, heads, features)."""


@dataclass(frozen=True)
class Step:
    """One forward pass over a tree's newest tokens."""

    prefix: Memory
    tree: Memory
    keys: Tensor  # (blocks, width): the tree's tokens that some token of the block sees
    mask: Tensor  # (blocks, 1, BLOCK, width): added to the attention scores
    read: Tensor  # the new tokens whose output is needed


STEP: ContextVar[Step] = ContextVar("step")


def blocks(sees: NDArray[np.bool_], dtype: torch.dtype, device: Any) -> tuple[Tensor, Tensor]:
    """A step's keys and mask, from which tokens (columns) each new token (row) sees."""
    # Rows that only fill the last block repeat a real one: a fully masked row would give NaN.
    filled = np.pad(sees, ((0, -len(sees) % BLOCK), (0, 0)), mode="edge")
    by_block = filled.reshape(-1, BLOCK, sees.shape[1])
    seen = by_block.any(axis=1)
    keys = np.argsort(~seen, axis=1, kind="stable")[:, : seen.sum(axis=1).max()]
    visible = np.take_along_axis(by_block, keys[:, None, :], axis=2)
    mask = torch.from_numpy(np.where(visible, 0.0, -np.inf)).to(dtype)
    return torch.from_numpy(keys.copy()).to(device), mask[:, None].to(device)


def attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: object, **options: Any
) -> tuple[Tensor, None]:
    """Attend to the prefix and to each token's ancestors apart, then merge the two softmaxes."""
    step, scale = STEP.get(), options.get("scaling")
    query, key, value = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
    remember(step.tree, module, key, value)
    count, heads, features = query.shape
    padded = pad(query, (0, 0, 0, 0, 0, -count % BLOCK)) if count % BLOCK else query
    key, value = (
        tensor.index_select(0, step.keys.flatten()).unflatten(0, step.keys.shape)
        for tensor in step.tree[module]
    )
    kernel = _flash if query.device.type == "cpu" else _portable
    near, near_mass = kernel(padded.unflatten(0, (-1, BLOCK)), key, value, scale, step.mask)
    output = near.reshape(1, -1, heads, features)[:, :count]
    if step.prefix:
        key, value = step.prefix[module]
        far, far_mass = kernel(query[None], key[None], value[None], scale, None)
        share = torch.sigmoid(far_mass - near_mass.reshape(1, -1, heads)[:, :count])
        output = output.lerp_(far, share[..., None].to(output.dtype))
    return output, None


def remember(memory: Memory, module: Any, key: Tensor, value: Tensor) -> None:
    if module in memory:
        key, value = torch.cat([memory[module][0], key]), torch.cat([memory[module][1], value])
    memory[module] = key, value


def _flash(
    query: Tensor, key: Tensor, value: Tensor, scale: float | None, mask: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Attention over (batch, tokens, heads, features), and the log of each softmax's sum.

    This is the kernel behind `scaled_dot_product_attention`, which does not return that sum.
    """
    output, mass = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
        *(tensor.transpose(1, 2) for tensor in (query, key, value)), attn_mask=mask, scale=scale
    )
    return output.transpose(1, 2), mass.transpose(1, 2)


def _portable(
    query: Tensor, key: Tensor, value: Tensor, scale: float | None, mask: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The same from plain operations, for any device. Several heads may share a head of keys."""
    grouped = query.unflatten(2, (key.shape[2], -1)).float() * (scale or query.shape[-1] ** -0.5)
    scores = torch.einsum("bqhgf,bkhf->bhgqk", grouped, key.float())
    if mask is not None:
        scores += mask[:, :, None]
    output = torch.einsum("bhgqk,bkhf->bqhgf", scores.softmax(-1).to(value.dtype), value)
    return output.flatten(2, 3), scores.logsumexp(-1).flatten(1, 2).transpose(1, 2)
