"""A transformers model on this machine."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import torch

from calibkit.calibration import Scores
from calibkit.errors import CalibkitError, NoRoomError
from calibkit.models.loading import load_model
from calibkit.models.packing import PackedEngine, can_pack
from calibkit.models.plain import PlainEngine, Reader
from calibkit.models.protocol import FirstToken
from calibkit.models.tokens import Encoder, Request

CHUNK_CHARACTERS = 1_500_000
"""How much text is tokenised at a time. It bounds memory, however many inputs there are."""

UNSTATED_WINDOW = 2048
"""For models that state no limit, such as those with ALiBi or state-space layers."""


class LocalModel:
    """See `GeneratingModel`. `load_model` makes one."""

    def __init__(self, name: str, network: Any, tokenizer: Any, settings: Mapping[str, str]):
        self.name, self.settings = name, settings
        config = network.config.get_text_config()
        limit = getattr(config, "max_position_embeddings", None) or getattr(
            config, "max_seq_len", 0
        )
        self.window: int = limit if limit > 0 else UNSTATED_WINDOW
        self.encoder = Encoder(name, tokenizer)
        self.engine = (PackedEngine if can_pack(network.config) else PlainEngine)(network.eval())
        ends = network.generation_config.eos_token_id
        self._ends = {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}

    def __repr__(self) -> str:
        return f"<model {self.name}>"

    def __deepcopy__(self, memo: object) -> Self:
        return self  # scikit-learn's clone copies every parameter

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(load_model, **self.settings), (self.name,)  # workers load it by name

    def count_tokens(self, texts: Sequence[str]) -> list[int]:
        return [len(tokens) for chunk in _chunks(texts) for tokens in self.encoder.encode(chunk)]

    def decode(self, tokens: Sequence[int]) -> str:
        return self.encoder.decode(tokens)

    def log_probs(self, contexts: Sequence[str], continuations: Sequence[str]) -> Scores:
        """log P(continuation | context) over all its tokens, a row for each context."""
        return self._score(contexts, continuations, keep_hidden=False)[0]

    def log_probs_and_hidden(
        self, contexts: Sequence[str], continuations: Sequence[str]
    ) -> tuple[Scores, Scores]:
        return self._score(contexts, continuations, keep_hidden=True)

    @torch.inference_mode()
    def _score(
        self, contexts: Sequence[str], continuations: Sequence[str], keep_hidden: bool
    ) -> tuple[Scores, Scores]:
        continuations = _strings(continuations)
        if not continuations:
            raise CalibkitError("There is nothing to score. Give at least one continuation.")
        width, parts, states = len(continuations), [np.zeros(0)], []
        for chunk in _chunks(contexts, width):
            pairs = self.encoder.pairs(chunk, continuations)
            requests = [Request(tokens[:-1], scored) for tokens, scored in pairs]
            parts.append(np.zeros(len(pairs)))
            found = {}
            for group, read in self._batches(requests, 1):
                rows, hidden, where = self._read(read, [requests[index] for index in group])
                for index, mine in zip(group, where, strict=True):
                    tokens, scored = pairs[index]
                    parts[-1][index] = rows[mine, tokens[-scored:]].sum(dtype=float)
                    if keep_hidden and index % width == 0:
                        found[index] = hidden[mine[0]]
            states += [found[index] for index in sorted(found)]
        return np.concatenate(parts).reshape(-1, width), np.array(states, dtype=np.float64)

    @torch.inference_mode()
    def next_log_probs(self, contexts: Sequence[str]) -> Scores:
        requests = [Request(tokens) for tokens in self.encoder.contexts(_strings(contexts))]
        found: dict[int, Scores] = {}
        for group, read in self._batches(requests, 1):
            rows, _, where = self._read(read, [requests[index] for index in group])
            found |= {index: rows[row] for index, (row,) in zip(group, where, strict=True)}
        return np.array([found[index] for index in range(len(requests))], dtype=np.float64)

    @torch.inference_mode()
    def generate(
        self, contexts: Sequence[str], first: Sequence[FirstToken], max_tokens: int
    ) -> list[list[str]]:
        answers: list[list[str]] = []
        for chunk in _chunks(contexts):
            requests = [Request(tokens) for tokens in self.encoder.contexts(chunk)]
            found: dict[int, list[str]] = {}
            for group, read in self._batches(requests, max_tokens):
                lines = self._continue(read, [requests[i] for i in group], first, max_tokens)
                found |= dict(zip(group, lines, strict=True))
            answers += [found[index] for index in range(len(requests))]
        return answers

    def _continue(
        self, read: Reader, requests: list[Request], first: Sequence[FirstToken], max_tokens: int
    ) -> list[list[str]]:
        rows, _, where = self._read(read, requests)
        answers = [[[choose(rows[row])] for choose in first] for (row,) in where]
        going = [(r.tokens, a) for r, mine in zip(requests, answers, strict=True) for a in mine]
        for _ in range(max_tokens - 1):
            going = [
                (context, answer)
                for context, answer in going
                if answer[-1] not in self._ends and "\n" not in self.decode(answer)
            ]
            if not going:
                break
            rows, _, where = self._read(
                read, [Request(context + answer) for context, answer in going]
            )
            for (_, answer), (row,) in zip(going, where, strict=True):
                answer.append(int(rows[row].argmax()))
        return [
            [self.decode([t for t in a if t not in self._ends]).partition("\n")[0] for a in mine]
            for mine in answers
        ]

    def _batches(self, requests: list[Request], more: int) -> Iterator[tuple[list[int], Reader]]:
        """The engine's batches, if every request fits the window with `more` tokens after it."""
        if not requests:
            return
        longest = max(len(request.tokens) for request in requests) + more
        if longest > self.window:
            raise NoRoomError(
                f"A context and its continuation have {longest:,} tokens, but {self.name} takes "
                f"{self.window:,}. Shorten the text or use fewer examples."
            )
        yield from self.engine.batches(requests)

    def _read(self, read: Reader, requests: list[Request]) -> tuple[Any, Any, list[list[int]]]:
        logits, hidden, where = read(requests)
        rows = torch.log_softmax(logits, dim=-1, dtype=torch.float32).numpy()
        if np.isnan(rows[:, 0]).any():  # one NaN or overflow among the logits spoils its whole row
            raise CalibkitError(
                f"{self.name} gave NaN in {self.settings['dtype']}. "
                "Load it in float32; if that fails too, its weights are damaged."
            )
        return rows, hidden.float().numpy(), where


def _strings(texts: Sequence[str]) -> list[str]:
    listed = list(texts)
    if isinstance(texts, str) or not all(isinstance(text, str) for text in listed):
        raise CalibkitError("Give contexts and continuations as lists of strings, none missing.")
    return listed


def _chunks(texts: Sequence[str], copies: int = 1) -> Iterator[list[str]]:
    chunk: list[str] = []
    size = 0
    for text in _strings(texts):
        chunk.append(text)
        size += (len(text) + 20) * copies
        if size >= CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
