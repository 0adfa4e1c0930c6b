"""The plain path: whole sequences in padded batches. Exact for any causal model."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from calibkit.models.tokens import Request

BATCH_TOKENS = 1024
GPU_BATCH_TOKENS = 4096

Rows = tuple[torch.Tensor, torch.Tensor, list[list[int]]]
"""Rows of logits, their last hidden states, and for each request the rows that it asked for."""

Reader = Callable[[Sequence[Request]], Rows]
"""Runs requests."""


class PlainEngine:
    def __init__(self, network: Any) -> None:
        self.network = network
        self._trims = "logits_to_keep" in inspect.signature(network.forward).parameters
        # These position encodings change with the longest sequence that they have been given.
        self._alone = rescales_positions(network.config)
        self.halvings = 0

    @property
    def size(self) -> int:
        """The tokens in a batch."""
        on_cpu = self.network.device.type == "cpu"
        return (BATCH_TOKENS if on_cpu else GPU_BATCH_TOKENS) >> self.halvings

    def batches(self, requests: Sequence[Request]) -> Iterator[tuple[list[int], Reader]]:
        """Split requests into groups, each with the function that runs it."""
        group: list[int] = []
        distinct = 0
        for index in sorted(range(len(requests)), key=lambda i: (len(requests[i][0]), requests[i])):
            tokens = requests[index].tokens
            if not group or tokens != requests[group[-1]].tokens:
                if group and (self._alone or (distinct + 1) * len(tokens) > self.size):
                    yield group, self._read
                    group, distinct = [], 0
                distinct += 1
            group.append(index)
        if group:
            yield group, self._read

    def _read(self, requests: Sequence[Request]) -> Rows:
        distinct = dict.fromkeys(tuple(request.tokens) for request in requests)
        lines = {tokens: line for line, tokens in enumerate(distinct)}
        width = max(map(len, lines))
        # Padding on the right comes after all that is read, so it needs no mask and no positions.
        ids = torch.tensor([[*tokens, *tokens[-1:] * (width - len(tokens))] for tokens in lines])
        kept = width - min(len(tokens) - reads for tokens, reads, _ in requests)
        options = {"logits_to_keep": kept} if self._trims else {}
        states: list[torch.Tensor] = []
        head = self.network.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, inputs: states.append(inputs[0])):
            logits = self.network(
                input_ids=ids.to(self.network.device), use_cache=False, **options
            ).logits
        places: list[tuple[int, int]] = []
        where = []
        for tokens, reads, _ in requests:
            end = logits.shape[1] - (width - len(tokens))
            where.append(list(range(len(places), len(places) + reads)))
            places += [(lines[tuple(tokens)], column) for column in range(end - reads, end)]
        read = tuple(torch.tensor(places, device=logits.device).T)
        return logits[read], states[-1][read], where


def rescales_positions(config: Any) -> bool:
    rope = getattr(config, "rope_parameters", None) or {}
    return rope.get("rope_type") in ("dynamic", "longrope")
