"""Conversations: check one, and find where a chat template lets the answer start."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from calibkit.errors import CalibkitError
from calibkit.prompts import Turns

SAMPLE: Turns = [{"role": "user", "content": "QUESTION"}]

REPLY = {"role": "assistant", "content": "ANSWER"}
_THOUGHT = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), "THOUGHT")
"""The names under which templates look for a reply's reasoning."""

NO_THINKING = {"enable_thinking": False, "thinking_budget": 0}
"""The variables with which templates turn reasoning off."""


class Rendered(str):
    """A conversation that a chat model has written out already. It is read as it stands."""


class Begun(Rendered):
    """A written conversation that stops inside the assistant's reply."""


class Chat(NamedTuple):
    """A model's `chat` attribute, if it reads conversations."""

    render: Callable[[Turns], Rendered]
    """The context after which the assistant answers."""

    lead: str
    end: str | None
    """What stands before an answer, and what ends it. A server does not tell the latter."""


class Opening(NamedTuple):
    """What a template puts between its request for an answer and the answer itself."""

    text: str
    """The part that belongs to the context, such as an empty thought."""

    lead: str
    """The spaces, which belong to the answer's first token."""


def find_opening(
    name: str,
    ask: Callable[[dict[str, Any]], str],
    finish: Callable[[dict[str, str]], str],
) -> Opening:
    """Compare how a template asks for a reply with how it writes a finished one.

    `ask` writes SAMPLE with some template variables, and `finish` writes it with a reply. If the
    request holds more than a finished reply does, the rest opens the model's reasoning. It is then
    closed as the template closes a thought. If that cannot be done, the model is refused.
    """
    asking = _after_question(ask(NO_THINKING))
    finished = _after_question(finish(REPLY))
    _, writes_thoughts, closing = _after_question(finish(REPLY | _THOUGHT)).partition("THOUGHT")
    has_switch = asking != _after_question(ask({"enable_thinking": True}))

    if finished.startswith(asking):
        gap = finished.removeprefix(asking)
    elif "".join(finished.split()).startswith("".join(asking.split())):
        gap = ""  # they differ only in spaces
    elif writes_thoughts:
        gap = _still_to_write(closing, asking)
    elif has_switch:
        gap = ""
    else:
        raise _always_reasons(name)
    if (asking + gap).rstrip().endswith("<think>"):  # it opens every reply, even a finished one
        raise _always_reasons(name)
    text = gap.rstrip(" ")
    return Opening(text, gap[len(text) :])


def _after_question(written: str) -> str:
    """Give what a template has written between the sample's question and its answer."""
    after_question = written.partition("QUESTION")[2]
    return after_question.partition("ANSWER")[0]


def _still_to_write(closing: str, asking: str) -> str:
    """Give the closing of a thought, without any part that the request ends with already."""
    bare = closing.lstrip()
    for length in range(len(bare), 0, -1):
        if asking.endswith(bare[:length]):
            return bare[length:]
    return closing


def _always_reasons(name: str) -> CalibkitError:
    return CalibkitError(
        f"The chat template of {name} always opens a thinking block, so no label can follow. "
        "Leave chat out, or use a model whose thinking can be turned off."
    )


def as_turns(context: Any) -> Turns:
    """Check a conversation, or make one of a string."""
    turns = [{"role": "user", "content": context}] if isinstance(context, str) else context
    try:
        valid = bool(turns) and all(isinstance(one["role"] + one["content"], str) for one in turns)
    except (TypeError, KeyError):
        valid = False
    if not valid:
        raise CalibkitError(
            "Give each context as a string, or as a list of messages that each have a role and a "
            "content. One conversation is [[{'role': 'user', 'content': 'Hello'}]]."
        )
    if not split_reply(turns)[0]:
        raise CalibkitError("A conversation needs a message before the assistant's reply.")
    return [dict(turn) for turn in turns]


def with_system(system: str | None, turns: Turns) -> Turns:
    """Open a conversation with the model's system prompt, if it has one."""
    if system is None:
        return turns
    if turns[0]["role"] == "system":
        raise CalibkitError("The model has a system prompt, so leave out the conversation's own.")
    return [{"role": "system", "content": system}, *turns]


def check_system(name: str, write: Callable[[Turns], str]) -> None:
    """Refuse a template that would leave a system prompt out."""
    if "SYSTEM PROMPT" not in write(with_system("SYSTEM PROMPT", SAMPLE)):
        raise CalibkitError(
            f"The chat template of {name} has no system turn. Give those words as the instruction."
        )


def split_reply(turns: Turns) -> tuple[Turns, str]:
    """Give the finished turns, and the words with which the assistant has begun its reply."""
    if turns[-1]["role"] == "assistant":
        return turns[:-1], turns[-1]["content"]
    return turns, ""


def begin_reply(asking: str, opening: Opening, words: str) -> Rendered:
    """Join a template's request for a reply with the `words` that the reply has so far."""
    if words:
        return Begun(asking + opening.text + after_lead(opening.lead, [words])[0])
    return Rendered(asking + opening.text)


def after_lead(lead: str, replies: Sequence[str]) -> list[str]:
    """Put the space that a chat template writes before a reply in front of each, once."""
    return [reply and lead + reply.removeprefix(lead) for reply in replies]
