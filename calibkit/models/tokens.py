"""Text to tokens, with the care that exact scores need."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tokenizers import Tokenizer

from calibkit.errors import CalibkitError


class Request(NamedTuple):
    """Asks for the next token's distribution after each of the last `reads` tokens."""

    tokens: list[int]
    reads: int = 1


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
    """A tokenizer that keeps text as text, and adds the start token where the model expects one."""

    def __init__(self, name: str, tokenizer: Any) -> None:
        if not hasattr(tokenizer, "backend_tokenizer") or not tokenizer.encode(
            "a", add_special_tokens=False
        ):
            raise CalibkitError(f"{name} has no usable tokenizer. Add its tokenizer.json.")
        self._backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self._backend.encode_special_tokens = True  # "<|endoftext|>" in a text is only text
        self._backend.no_truncation()
        self._backend.no_padding()
        self._anchor = tokenizer.encode("a", add_special_tokens=False)
        marked = tokenizer.encode("a")
        self._start: list[int] = marked[: marked.index(self._anchor[0])][-1:]
        markers = [tokenizer.bos_token_id, tokenizer.eos_token_id]
        self._nothing = [token for token in markers if token is not None][:1]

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
