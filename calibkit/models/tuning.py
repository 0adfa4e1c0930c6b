"""Cheaper ways to the same numbers, put into a network that the packed engine runs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from calibkit.models.attention import STEP


def tune(network: Any) -> None:
    like_llama = network.config.model_type in ("llama", "mistral", "qwen2", "qwen3")
    for module in network.base_model.modules():
        kind = type(module).__name__
        if kind == "NewGELUActivation":  # eight operations in transformers, one in torch
            module.forward = partial(torch.ops.aten.gelu_, approximate="tanh")
        elif like_llama and kind.endswith("RMSNorm") and network.dtype == torch.float32:
            module.forward = partial(_rms_norm, module.weight, module.variance_epsilon)
        elif like_llama and kind.endswith("MLP") and network.config.hidden_act == "silu":
            module.forward = partial(_gated, module)
    layers = next(m for m in network.base_model.modules() if isinstance(m, nn.ModuleList))
    if last := getattr(layers[-1], "mlp", None):
        last.forward = partial(_only_where_read, last.forward)


def _rms_norm(weight: Tensor, epsilon: float, hidden: Tensor) -> Tensor:
    length: Tensor = torch.linalg.vector_norm(hidden, dim=-1, keepdim=True)
    return (hidden * length.square_().div_(hidden.shape[-1]).add_(epsilon).rsqrt_()).mul_(weight)


def _gated(mlp: Any, hidden: Tensor) -> Any:
    gate = nn.functional.silu(mlp.gate_proj(hidden), inplace=True)
    return mlp.down_proj(gate.mul_(mlp.up_proj(hidden)))


def _only_where_read(forward: Callable[[Tensor], Tensor], hidden: Tensor) -> Tensor:
    """No layer follows the last, so its output matters only at the tokens that are read."""
    read = STEP.get().read
    return torch.zeros_like(hidden).index_copy_(1, read, forward(hidden[:, read]))
