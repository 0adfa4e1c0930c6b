"""SST-2, 8 shots, 300 inputs, tokenising included: against the floor and peers."""

import sys
from functools import partial
from typing import Any

import numpy as np
import torch

from calibkit.models import PINNED
from calibkit.models.local import onednn
from calibkit.models.local.tokens import shared_length
from scripts.benchmarks.common import (
    GPT2,
    LABELS,
    ROOT,
    SMOL,
    STRIDE,
    load,
    loop,
    peer,
    timed,
    untouched,
    workload,
)

CAPPR = ROOT / ".venv-cappr/bin/python"
ROUNDS = 3


def main() -> None:
    prompt, contexts = workload("sst2", 300)
    for name in (GPT2, SMOL):
        compare(name, prompt.preamble + "Review: ", contexts)


def compare(name: str, prefix: str, contexts: list[str]) -> None:
    """The engine and the machine's rate take turns, in case its speed drifts."""
    engine, job = [sys.executable, ROOT / "scripts/benchmarks/engine_peer.py"], [contexts, LABELS]
    ours, rates = [], []
    for _ in range(ROUNDS):
        ours.append(peer(engine, [name, "float32", *job]))
        rates.append(multiply_rates())
    seconds, scores = np.median([run["seconds"] for run in ours]), np.array(ours[0]["scores"])

    def report(other: str, took: Any, found: Any) -> None:
        gap = np.abs(scores[:: len(scores) // len(found)] - found).max()
        print(f"  {other}: {took:.1f} s, {took / seconds:.2f} times ours; scores within {gap:.0e}")

    print(f"{name}: {seconds:.1f} s")
    lines = ("{seconds:.1f} s, loading {loading:.1f} s".format(**run) for run in ours)
    print(f"  {'; '.join(lines)}; peak {max(run['peak'] for run in ours) / 1e9:.2f} GB")

    network, tokenizer = untouched(load(name))
    usual_rates = {route: np.median([one[route] for one in rates]) for route in rates[0]}
    floor = operations(network, tokenizer, contexts) / max(usual_rates.values())
    print("  GFLOP/s:", ", ".join(f"{key} {rate / 1e9:.0f}" for key, rate in usual_rates.items()))
    print(f"  floor: {floor:.1f} s; we reach {floor / seconds:.2f} of it")

    took, found = timed(loop, network, tokenizer(contexts[::STRIDE]).input_ids, tokenizer)
    report("one call for each input", took * STRIDE, found)
    if CAPPR.exists():
        queries = [context.removeprefix(prefix) for context in contexts]
        cappr = [CAPPR, ROOT / "scripts/benchmarks/cappr_peer.py"]
        report("cappr", *peer(cappr, [name, PINNED[name], prefix, queries, LABELS]))
    else:
        print("  cappr: not installed. `make .venv-cappr` installs it.")

    if not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        print("  bfloat16: skipped, since it is far too slow on this processor.", flush=True)
        return
    half = peer(engine, [name, "bfloat16", *job])
    report("bfloat16", half["seconds"], half["scores"])
    changed = (np.argmax(half["scores"], axis=1) != scores.argmax(axis=1)).sum()
    print(f"  bfloat16 changes {changed} of {len(scores)} answers", flush=True)


def multiply_rates() -> dict[str, float]:
    """Float32 operations a second by each route: the median over large matrix products."""
    rows, weight = torch.randn(1000, 768), torch.randn(3072, 768)
    routes: dict[str, Any] = {"torch's default": partial(torch.nn.functional.linear, rows, weight)}
    if torch.backends.mkldnn.is_available():
        routes["oneDNN"] = partial(onednn.Linear(weight, None).forward, rows)
    routes["NumPy"] = partial(np.matmul, rows.numpy(), weight.numpy().T)
    work = 2 * len(rows) * weight.numel()
    return {
        name: work / float(np.median([timed(product)[0] for _ in range(30)]))
        for name, product in routes.items()
    }


def operations(network: Any, tokenizer: Any, contexts: list[str]) -> float:
    """Distinct tokens in the prefix tree, times 2, times the non-embedding parameters."""
    ordered = sorted(tokenizer(contexts).input_ids)
    pairs: Any = zip([[], *ordered], ordered, strict=False)
    distinct = sum(len(tokens) - shared_length(before, tokens) for before, tokens in pairs)
    return float(distinct * 2 * network.num_parameters(exclude_embeddings=True))
