"""A conversation in a local model's own chat template."""

from functools import partial
from typing import Any

import jinja2

from calibkit.errors import CalibkitError
from calibkit.models.protocol import Chat
from calibkit.models.tokens import Encoder
from calibkit.prompts import Turns

SAMPLE: Turns = [{"role": "user", "content": "QUESTION"}]


def read_chat(name: str, tokenizer: Any, encoder: Encoder) -> Chat:
    """Learn from a sample exchange what the template puts around an answer."""
    if not tokenizer.chat_template:
        raise CalibkitError(
            f"{name} has no chat template. Leave chat out, or use an instruction-tuned model "
            "such as HuggingFaceTB/SmolLM2-135M-Instruct."
        )
    render = partial(_render, name, tokenizer, encoder)
    answered = render([*SAMPLE, {"role": "assistant", "content": "ANSWER"}], asking=False)
    before, _, after = answered.rpartition("ANSWER")
    gap = before.removeprefix(render(SAMPLE))
    # Spaces belong to the answer. Anything more, such as an empty thought, is part of the context.
    opening = "" if gap == before else gap.rstrip(" ")
    lead = "" if gap == before else gap[len(opening) :]
    end = encoder.decode(encoder.encode([after or "\n"])[0][:1])
    return Chat(lambda turns: render(turns) + opening, lead, end)


def _render(name: str, tokenizer: Any, encoder: Encoder, turns: Turns, asking: bool = True) -> str:
    safe = [turn | {"content": encoder.escape(turn["content"])} for turn in turns]
    try:  # transformers runs the template in a sandbox
        return str(
            tokenizer.apply_chat_template(safe, tokenize=False, add_generation_prompt=asking)
        )
    except jinja2.TemplateError as error:
        raise CalibkitError(
            f"The chat template of {name} refuses these turns ({error}). Leave chat out."
        ) from error
