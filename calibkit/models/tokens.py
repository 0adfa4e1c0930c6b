"""Text to tokens, with the care that exact scores need."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from tokenizers import Tokenizer, normalizers

from calibkit.errors import CalibkitError

BREAK = "\ufdd0\ufdef"
"""Two noncharacters. Inside a special token's text they hide it, and tokenising drops them."""


class Request(NamedTuple):
    """Asks for the next token's distribution after each of the last `reads` tokens."""

    tokens: list[int]
    reads: int = 1
    last: int = -1
    """In scoring, the continuation's last token, which is looked up but never run."""


def shared_length(first: list[int], second: list[int]) -> int:
    """The length of the common prefix. Bisection on slices keeps long prompts out of Python."""
    low, high = 0, min(len(first), len(second))
    middle = high
    while low < high:
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
        middle = (low + high + 1) // 2
    return low


class Encoder:
    """A tokenizer that keeps text as text, and adds the start token where the model expects one.

    A chat template writes special tokens as text, the start token too. So with `chat` they are
    read as tokens, and users' text goes through `escape`.
    """

    def __init__(self, name: str, tokenizer: Any, chat: bool = False) -> None:
        if not hasattr(tokenizer, "backend_tokenizer") or not tokenizer.encode(
            "a", add_special_tokens=False
        ):
            raise CalibkitError(f"{name} has no usable tokenizer. Add its tokenizer.json.")
        source = tokenizer.backend_tokenizer.to_str()
        self._backend = self._for_chat(source) if chat else Tokenizer.from_str(source)
        self._backend.encode_special_tokens = not chat  # "<|endoftext|>" in a text is only text
        self._backend.no_truncation()
        self._backend.no_padding()
        self._anchor = tokenizer.encode("a", add_special_tokens=False)
        marked = tokenizer.encode("a")
        self._start: list[int] = [] if chat else marked[: marked.index(self._anchor[0])][-1:]
        markers = [tokenizer.bos_token_id, tokenizer.eos_token_id]
        self._nothing = [token for token in markers if token is not None][:1]

    def _for_chat(self, source: str) -> Any:
        description = json.loads(source)
        special = [token for token in description["added_tokens"] if token["special"]]
        for token in special:
            token["normalized"] = False  # found before the normaliser drops BREAK
        texts = [(re.escape(t["content"][0]), re.escape(t["content"][1:])) for t in special]
        self._special = re.compile("|".join(f"{a}(?={b})" for a, b in texts) or "(?!)")
        backend = Tokenizer.from_str(json.dumps(description))
        own = [] if backend.normalizer is None else [backend.normalizer]
        backend.normalizer = normalizers.Sequence([normalizers.Replace(BREAK, ""), *own])
        return backend

    def escape(self, text: str) -> str:
        return self._special.sub(lambda first: first[0] + BREAK, text)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        try:
            encodings = self._backend.encode_batch_fast(list(texts), add_special_tokens=False)
        except (TypeError, UnicodeError) as error:
            raise CalibkitError(
                "A text is missing or is not valid Unicode. Give a string for each."
            ) from error
        return [self._start + encoding.ids for encoding in encodings]

    def contexts(self, texts: Sequence[str]) -> list[list[int]]:
        return [tokens or self._empty_context() for tokens in self.encode(texts)]

    def pairs(
        self, contexts: Sequence[str], continuations: Sequence[str]
    ) -> list[tuple[list[int], int]]:
        """For each context and continuation, their tokens and how many of the last are scored."""
        wholes = iter(self.encode([text + rest for text in contexts for rest in continuations]))
        pairs = []
        # A space belongs to the word after it, and so does a token that spans the join.
        for context in self.encode([text.rstrip(" ") for text in contexts]):
            for _ in continuations:
                whole = next(wholes)
                given = shared_length(context, whole)
                if given == len(whole):
                    raise CalibkitError("A continuation has no tokens. Give each one some text.")
                lead = [] if given else self._empty_context()
                pairs.append((lead + whole, len(whole) - given))
        return pairs

    def decode(self, tokens: Sequence[int]) -> str:
        # SentencePiece drops the space of a text's first word, so decode after another token.
        anchor = self._backend.decode(self._anchor)
        whole = self._backend.decode([*self._anchor, *tokens], skip_special_tokens=False)
        return str(whole[len(anchor) :])

    def _empty_context(self) -> list[int]:
        if not self._nothing:
            raise CalibkitError("This model has no start token, so a context must not be empty.")
        return self._nothing
