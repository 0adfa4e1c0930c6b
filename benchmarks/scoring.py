"""SST-2, 8 shots, 300 inputs, float32, tokenising included: against a loop, cappr and the floor."""

import json
import subprocess
from typing import Any

import numpy as np
import torch

from benchmarks.common import (
    GPT2,
    LABELS,
    ROOT,
    SMOL,
    STRIDE,
    cold,
    load,
    timed,
    untouched,
    workload,
)
from calibkit.models.local import LocalModel
from calibkit.models.tokens import shared_length

CAPPR = ROOT / ".venv-cappr/bin/python"


def main() -> None:
    prompt, contexts = workload("sst2", 300)
    for name in (GPT2, SMOL):
        model = load(name)
        model.log_probs(contexts[:8], LABELS)
        # Ours runs before and after the others, in case the machine's speed drifts.
        rate = multiply_rate()
        first, scores = timed(cold(model).log_probs, contexts, LABELS)
        seconds, theirs = timed(loop, *untouched(model), contexts[::STRIDE])
        others = {"one call per input": (seconds * STRIDE, theirs)}
        if CAPPR.exists():
            others["cappr"] = cappr(model, prompt.preamble + "Review: ", contexts)
        second, _ = timed(cold(model).log_probs, contexts, LABELS)
        ours, rate = (first + second) / 2, (rate + multiply_rate()) / 2
        print(f"{name}: {ours:.1f} s (the mean of {first:.1f} and {second:.1f})")
        for other, (seconds, theirs) in others.items():
            gap = np.abs(scores[:: len(scores) // len(theirs)] - theirs).max()
            print(
                f"  {other}: {seconds:.1f} s, {seconds / ours:.1f} times; scores within {gap:.0e}"
            )
        if not CAPPR.exists():
            print("  cappr: not installed. `make .venv-cappr` installs it.")
        floor = operations(model, contexts) / rate
        print(
            f"  floor: {floor:.1f} s at {rate / 1e9:.0f} GFLOP/s; we reach {floor / ours:.2f}",
            flush=True,
        )


@torch.inference_mode()
def loop(network: Any, tokenizer: Any, contexts: list[str]) -> Any:
    labels = [token for (token,) in tokenizer(LABELS).input_ids]
    ids = (tokenizer(context, return_tensors="pt").input_ids for context in contexts)
    return np.array([network(one).logits[0, -1].log_softmax(-1)[labels].tolist() for one in ids])


def cappr(model: LocalModel, prefix: str, contexts: list[str]) -> tuple[float, Any]:
    job = [
        model.name,
        model.settings["revision"],
        prefix,
        [c[len(prefix) :] for c in contexts],
        LABELS,
    ]
    output = subprocess.check_output(
        [CAPPR, ROOT / "benchmarks/cappr_peer.py"], input=json.dumps(job), text=True
    )
    seconds, scores = json.loads(output)
    return seconds, np.array(scores)


def multiply_rate() -> float:
    """The machine's float32 operations a second: the median over large matrix products."""
    matrix = torch.randn(2048, 2048)
    return 2 * 2048**3 / float(np.median([timed(torch.mm, matrix, matrix)[0] for _ in range(15)]))


def operations(model: LocalModel, contexts: list[str]) -> float:
    """Distinct tokens in the prefix tree, times 2, times the non-embedding parameters."""
    ordered = sorted(model.encoder.encode(contexts))
    pairs = zip([[], *ordered], ordered, strict=False)
    distinct = sum(len(tokens) - shared_length(before, tokens) for before, tokens in pairs)
    return float(distinct * 2 * model.engine.network.num_parameters(exclude_embeddings=True))
