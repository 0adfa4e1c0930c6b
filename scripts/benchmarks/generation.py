"""GPT-2, mit_director, 8 shots, 300 inputs: against transformers' `generate` for each input."""

from typing import Any

import numpy as np

from scripts.benchmarks.common import GPT2, STRIDE, cold, load, timed, untouched, workload


def main() -> None:
    model, (_, contexts) = load(GPT2), workload("mit_director", 300)
    ours, lines = timed(cold(model).generate, contexts, [np.argmax], 5)
    theirs, expected = timed(loop, *untouched(model), contexts[::STRIDE])
    theirs, lines = theirs * STRIDE, lines[::STRIDE]
    same = sum(line == other for (line,), other in zip(lines, expected, strict=True))
    print(f"Ours {ours:.1f} s, generate {theirs:.1f} s, {theirs / ours:.1f} times;", end=" ")
    print(f"{same} of {len(lines)} equal")


def loop(network: Any, tokenizer: Any, contexts: list[str]) -> list[str]:
    """It stops at a line break, as ours does."""
    ends, lines = [*tokenizer.encode("\n"), tokenizer.eos_token_id], []
    for context in contexts:
        given = tokenizer(context, return_tensors="pt")
        options = {"max_new_tokens": 5, "eos_token_id": ends, "pad_token_id": ends[-1]}
        new = network.generate(**given, do_sample=False, **options)[0, given.input_ids.shape[1] :]
        lines.append(tokenizer.decode(new, skip_special_tokens=True).split("\n")[0])
    return lines
