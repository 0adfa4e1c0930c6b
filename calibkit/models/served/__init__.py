"""A model behind an OpenAI-compatible server. No request is made until one is needed."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any, Self
from urllib.parse import quote

import numpy as np

from calibkit.calibration import Scores
from calibkit.errors import CalibkitError, warn
from calibkit.files import fingerprint
from calibkit.models.chat import NO_THINKING, Chat, Rendered, with_system
from calibkit.models.protocol import as_contexts, as_strings
from calibkit.models.served.client import REPLIES_VERSION, Client, Json
from calibkit.models.served.routes import ONLY_WITH_LOG_PROBS, Routes
from calibkit.models.served.witness import Reply, Witness, differ
from calibkit.prompts import Turns

UNSTATED_WINDOW = 1_000_000
"""Where a server states no window, nothing is shortened, and a prompt that it cuts is an error."""

SHORT_PROMPT = 200
"""No server cuts a prompt of so few bytes."""

_CONTROL = re.compile(r"<\|[^|\s]+\|>|</?s>|<[be]os>|<(start|end)_of_turn>|\[/?INST\]")


def _as_json(system: str | None, turns: Turns) -> Rendered:
    return Rendered(json.dumps(with_system(system, turns), ensure_ascii=False))


class ServedModel:
    """See `Model`. In chat mode a context is a conversation, as JSON."""

    scores_version = REPLIES_VERSION

    def __init__(
        self, name: str, base_url: str, revision: str | None, chat: bool, system: str | None = None
    ) -> None:
        self.name, self._server, self._revision = name, Client(base_url), revision
        self.chat = Chat(partial(_as_json, system), "", None) if chat else None
        self._system = {} if system is None else {"system": system}
        self._reply: Reply = {}
        self._expected: Reply = {}
        self.begin_job()

    def __repr__(self) -> str:
        return f"<model {self.name} at {self._server.url}>"

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        where = self.name, self._server.url, self._revision  # and no key
        return ServedModel, (*where, bool(self.chat), *self._system.values())

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"A served model has no {name}. It scores labels; next tokens, open answers and "
            "hidden states need a local model."
        )

    def describe(self) -> dict[str, Any]:
        """Describe the model in plain values, with its reply to a fixed request, but no key."""
        where = {"name": self.name, "base_url": self._server.url, "revision": self._revision}
        return where | {"chat": bool(self.chat), "reply": self._reply} | self._system

    def expect(self, reply: Reply) -> None:
        """Refuse to score unless the server still gives this reply to the fixed request."""
        self._reply = self._expected = reply

    def _check_expected(self) -> None:
        now = self._expected and self._routes_as(None).likeliest()
        if now and differ(self._expected, now):
            raise CalibkitError(
                f"{self._server.url} now serves another model as {self.name} than when this was "
                "saved, so its answers would change. Serve the earlier one, or fit again."
            )
        self._expected = {}

    def as_chat(self) -> "ServedModel":
        """Give the same served model, reading conversations."""
        return ServedModel(self.name, self._server.url, self._revision, chat=True)

    @cached_property
    def window(self) -> int:
        stated = self._card["n_ctx"] or self._card.get("max_model_len")
        if self._card["n_ctx"] == 0:  # llama.cpp as a router knows it only for each model
            stated = self._context_size(self._server.optional(f"../props?model={quote(self.name)}"))
        return int(stated or UNSTATED_WINDOW)

    @staticmethod
    def _context_size(props: Json) -> int | None:
        return (props.get("default_generation_settings") or {}).get("n_ctx")

    def begin_job(self) -> None:
        """Forget what the server has said of its model, which may have been replaced since."""
        for name, member in vars(ServedModel).items():
            if isinstance(member, cached_property):
                vars(self).pop(name, None)
        self._expected = {}
        self._most_checked: tuple[float, ...] = (0, 0, 0)

    @cached_property
    def settings(self) -> Mapping[str, str]:
        stated, number = self._stated, self._witness.number
        return stated | ({"revision": f"{stated['revision']}+{number}"} if number else {})

    @property
    def _stated(self) -> dict[str, str]:
        found = {"revision": self._revision or fingerprint(self._card), "server": self._server.url}
        return found | ({"chat": "the server's"} if self.chat else {}) | self._system

    @cached_property
    def _witness(self) -> Witness:
        return Witness([self.name, self._stated], self._routes_as(None).likeliest)

    @cached_property
    def _listed(self) -> list[Json]:
        return list(self._server.optional("/models").get("data") or [])

    @cached_property
    def _card(self) -> Json:
        """What the server says of the model. It tells apart two that had the same address."""
        mine = [card for card in self._listed if card.get("id") == self.name]
        if not mine and len(self._listed) == 1:  # llama.cpp answers to any name
            mine, only = self._listed, self._listed[0].get("id")
            if only != f"{self.name}:latest":  # Ollama lists a name with its default tag
                warn(f"{self._server.url} serves only {only!r}, not {self.name!r}.")
        card = {
            key: one.get(key) for one in mine for key in ("id", "root", "meta", "max_model_len")
        }
        props = self._server.optional("../props")
        return card | {"n_ctx": self._context_size(props), "file": props.get("model_path")}

    @cached_property
    def _routes(self) -> Routes:
        return self._routes_as(dict(self.settings))

    def _routes_as(self, identity: object) -> Routes:
        more: Json = {}
        if self.chat and self._card.get("max_model_len"):  # vLLM
            more = {"chat_template_kwargs": NO_THINKING}
        if any("top_provider" in card for card in self._listed):  # OpenRouter
            more = ONLY_WITH_LOG_PROBS
        return Routes(self._server, self.name, identity, bool(self.chat), more)

    @cached_property
    def _route(self) -> Callable[[str, list[str]], list[float]]:
        routes = self._routes
        if self._card["n_ctx"] is not None and self._tokenizes:  # llama.cpp
            return routes.by_ids
        return routes.by_echo if not self.chat and routes.echoes() else routes.by_text

    @cached_property
    def _tokenizes(self) -> bool:
        known = self._card["n_ctx"] is not None or self._card.get("max_model_len")
        return bool(known and self._routes.tokenize("a"))

    def count_tokens(self, texts: Sequence[str]) -> list[int]:
        """Count each text's tokens.

        Without the server's tokenizer, take three bytes for a token.
        """
        if self._tokenizes:
            return self._each(lambda text: len(self._routes.tokenize(text) or []), texts)
        return [-(-len(text.encode(errors="replace")) // 3) for text in as_strings(texts)]

    def merges_unevenly(self, contexts: Sequence[str], continuations: Sequence[str]) -> bool:
        """Say whether only some of the continuations merge with the last token of a context."""
        spaced = all(one.startswith(" ") for one in continuations)
        if spaced or self.chat or self._route == self._routes.by_text:
            return False  # a space or a reply starts a new token, and `by_text` never joins the two
        split = self._routes.split if self._route == self._routes.by_ids else self._routes.echoed
        found = self._each(lambda context: split(context, list(continuations)), contexts)
        return any(len(set(starts)) > 1 for starts, *_ in found)

    def log_probs(self, contexts: Sequence[str | Turns], continuations: Sequence[str]) -> Scores:
        texts, labels = as_contexts(self, contexts), as_strings(continuations, required=True)
        if not all(labels):
            raise CalibkitError("A continuation has no tokens. Give each one some text.")
        self._check_expected()
        route = self._route
        if (self.chat or route != self._routes.by_ids) and any(map(_CONTROL.search, texts)):
            warn(
                "A text holds what the server may read as a control token, such as <|im_end|>. "
                "It is sent with a zero-width space inside, so that it stays text."
            )
            texts = [_CONTROL.sub(lambda m: f"{m[0][0]}\u200b{m[0][1:]}", text) for text in texts]

        def score(context: str) -> list[float]:
            with self._server.dropping_if_unusable():
                return route(context, labels)

        distinct = list(dict.fromkeys(texts))
        rows = dict(zip(distinct, self._each(score, distinct), strict=True))
        self._reply = self._witness.note()
        if self.window == UNSTATED_WINDOW and route in (self._routes.by_echo, self._routes.by_text):
            self._check_whole(distinct, labels)
        return np.array([rows[text] for text in texts]).reshape(-1, len(labels))

    def _check_whole(self, contexts: list[str], labels: list[str]) -> None:
        """Stop if the server has cut a prompt: it then counts no more tokens for a longer one.

        Those likeliest to be cut are tried, unless a more extreme one has passed in this job.
        """
        length = partial(
            self._routes.length, labels=labels, echo=self._route == self._routes.by_echo
        )
        counts = {one: length(one) for one in contexts if len(one.encode()) > SHORT_PROMPT}
        sizes = {c: (len(c.encode()), len(c.encode()) / n, n) for c, n in counts.items() if n}
        # The most bytes, the most bytes for each token read, and the most tokens read.
        most = tuple(map(max, zip(self._most_checked, *sizes.values(), strict=True)))
        records = [n for n in range(3) if most[n] > self._most_checked[n]]
        for context in {next(c for c in sizes if sizes[c][n] == most[n]) for n in records}:
            longer = self._lengthened(context)
            if (length(longer) or 0) <= sizes[context][2]:
                self._witness.discard()
                self.begin_job()
                raise CalibkitError(
                    f"{self._server.url} cuts long prompts without saying so: it read only "
                    f"{sizes[context][2]:,} tokens of one. Raise its context length (in Ollama, "
                    "OLLAMA_CONTEXT_LENGTH), or show fewer examples with shots= or --shots."
                )
        self._most_checked = most

    def _lengthened(self, context: str) -> str:
        """Add a sentence where a server would cut first, which is after any system prompt."""
        sentence = "One more sentence comes first. "
        if not self.chat:
            return sentence + context
        turns = json.loads(context)
        first = next((turn for turn in turns if turn["role"] != "system"), turns[0])
        first["content"] = sentence + first["content"]
        return json.dumps(turns)

    def _each(self, work: Callable[[str], Any], texts: Sequence[str]) -> list[Any]:
        pool = ThreadPoolExecutor(self._server.requests)
        try:
            return list(pool.map(work, as_strings(texts)))
        finally:
            pool.shutdown(cancel_futures=True)
