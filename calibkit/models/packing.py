"""The fast path: the shared prefix runs once, and the rest as trees of tokens with no padding."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from transformers import AttentionInterface

from calibkit.models.attention import STEP, Memory, Step, attend, blocks, remember
from calibkit.models.plain import Reader, Rows, rescales_positions
from calibkit.models.tokens import Request, shared_length
from calibkit.models.tuning import tune

PACK_TOKENS = 1024
"""Matrix products and attention run faster with more rows, and stop gaining at about this many."""

GPU_PACK_TOKENS = 4096
"""A GPU needs more rows to keep busy."""

FAMILIES = ("gpt2", "gpt_neox", "opt", "llama", "mistral", "qwen2", "qwen3", "gemma")
"""Those tested against the plain path. An unknown one may mix tokens outside its attention."""


def can_pack(config: Any) -> bool:
    return (
        config.model_type in FAMILIES
        and not getattr(config, "sliding_window", None)
        and not getattr(config, "scale_attn_by_inverse_layer_idx", False)
        and not getattr(config, "use_bidirectional_attention", False)
        and getattr(config, "scale_attn_weights", True)
        and not rescales_positions(config)
    )


class PackedEngine:
    """Takes over a network's attention, and keeps the latest prefix from call to call."""

    def __init__(self, network: Any) -> None:
        AttentionInterface.register("calibkit", attend)
        network.config._attn_implementation = "calibkit"
        tune(network)
        self.network = network
        self.halvings = 0
        self.forget()

    @property
    def size(self) -> int:
        """The tokens in a pack."""
        on_cpu = self.network.device.type == "cpu"
        return (PACK_TOKENS if on_cpu else GPU_PACK_TOKENS) >> self.halvings

    def forget(self) -> None:
        self._prefix: tuple[list[int], Memory] = [], {}

    def batches(self, requests: Sequence[Request]) -> Iterator[tuple[list[int], Reader]]:
        """Split requests into groups, each with the function that runs it.

        A later call of that function runs only the tokens that it has not seen.
        """
        # Sorted, requests that begin alike are neighbours, and the two ends share the least.
        order = sorted(range(len(requests)), key=lambda index: requests[index].tokens)
        first, last = requests[order[0]].tokens, requests[order[-1]].tokens
        start = min(shared_length(first, last), *(len(tokens) - n for tokens, n, _ in requests))
        for group, prefix in _packs(requests, order, start, self.size):
            yield group, Tree(self.network, self._run_prefix(prefix), len(prefix)).read

    def _run_prefix(self, tokens: list[int]) -> Memory:
        known, memory = self._prefix
        done = shared_length(known, tokens)
        memory = {layer: (k[:done], v[:done]) for layer, (k, v) in memory.items() if done}
        for start in range(done, len(tokens), self.size):
            tree = Tree(self.network, memory, start)
            tree.run([Request(tokens[: start + self.size])])
            for layer, (key, value) in tree.memory.items():
                remember(memory, layer, key.contiguous(), value.contiguous())
        self._prefix = tokens, memory  # in one assignment, so that an interrupt cannot tear it
        return memory


def _packs(
    requests: Sequence[Request], order: list[int], start: int, most: int
) -> Iterator[tuple[list[int], list[int]]]:
    """Runs of sorted requests that fill a pack, each with its prefix: usually `start` tokens."""
    group: list[int] = []
    prefix: list[int] = []
    size = 0
    for index in order:
        tokens, reads, _ = requests[index]
        shared = shared_length(requests[group[-1]].tokens, tokens) if group else 0
        new = len(tokens) - shared
        fits = min(shared, len(tokens) - reads) >= len(prefix) and (not new or size + new <= most)
        if group and not fits:
            yield group, prefix
            group = []
        if not group:
            # A tree's memory grows with its depth squared, so a long input lengthens the prefix.
            long = len(tokens) - start > most
            prefix = tokens[: len(tokens) - max(reads, most // 8) if long else start]
            size, new = 0, len(tokens) - len(prefix)
        group.append(index)
        size += new
    yield group, prefix


class Tree:
    """The distinct tokens of some requests, from position `start` on."""

    def __init__(self, network: Any, prefix: Memory, start: int) -> None:
        self.network, self.prefix, self.start = network, prefix, start
        self.memory: Memory = {}
        self.children: dict[tuple[int, int], int] = {}
        self.sees = np.zeros((0, 0), dtype=bool)

    def read(self, requests: Sequence[Request]) -> Rows:
        hidden, where = self.run(requests)
        return self.network.get_output_embeddings()(hidden), hidden, where

    def run(self, requests: Sequence[Request]) -> tuple[torch.Tensor, list[list[int]]]:
        """The last hidden states that are read, and for each request its rows among them."""
        old = len(self.sees)
        nodes: list[tuple[int, int, int]] = []  # token, position, parent
        rows: dict[int, int] = {}
        where = []
        for tokens, reads, _ in requests:
            node, mine = -1, []
            for position in range(self.start, len(tokens)):
                edge, is_read = (node, tokens[position]), position >= len(tokens) - reads
                # An earlier pass kept no outputs, so a token that is read must be of this one.
                if self.children.get(edge, -1) < (old if is_read else 0):
                    self.children[edge] = old + len(nodes)
                    nodes.append((tokens[position], position, node))
                node = self.children[edge]
                if is_read:
                    mine.append(rows.setdefault(node - old, len(rows)))
            where.append(mine)
        self.sees = np.pad(self.sees, (0, len(nodes)))
        for node, (_, _, parent) in enumerate(nodes, old):
            if parent >= 0:
                self.sees[node] = self.sees[parent]
            self.sees[node, node] = True
        device = self.network.device
        ids, positions, _ = torch.tensor(nodes, device=device).T[:, None]
        read = torch.tensor(list(rows), dtype=torch.long, device=device)
        keys, mask = blocks(self.sees[old:], self.network.dtype, device)
        undo = STEP.set(Step(self.prefix, self.memory, keys, mask, read))
        try:
            output = self.network.base_model(input_ids=ids, position_ids=positions, use_cache=False)
        finally:
            STEP.reset(undo)
        return output.last_hidden_state[0, read], where
