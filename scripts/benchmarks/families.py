"""Each family against one call for each input: SST-2, 16 shots, and small random networks."""

import tempfile
from typing import Any

import numpy as np
import torch
import transformers

from calibkit.models.local.hub import quiet
from scripts.benchmarks.common import LABELS, SMOL, STRIDE, load, loop, timed, untouched, workload

INPUTS = 300
SIZES = {"hidden_size": 384, "intermediate_size": 1024, "num_hidden_layers": 4}
HEADS = {"num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 64}
WINDOW = {"sliding_window": 256}  # the prompt has about 500 tokens


def three_then_full(kind: str) -> dict[str, Any]:
    return {"layer_types": [kind] * 3 + ["full_attention"]}


PACKED: dict[str, dict[str, Any]] = {
    "mistral": WINDOW,
    "gemma2": WINDOW,
    "gemma3_text": WINDOW | three_then_full("sliding_attention"),
    "phi3": WINDOW,
    "olmo2": {},
    "smollm3": {},
}
OTHERS: dict[str, dict[str, Any]] = {
    "qwen3_5_text": three_then_full("linear_attention")
    | {f"linear_{part}_head_dim": 64 for part in ("key", "value")}
    | {f"linear_num_{part}_heads": 6 for part in ("key", "value")},
    "lfm2": three_then_full("conv"),
    "granitemoehybrid": three_then_full("linear_attention")
    | {"mamba_n_heads": 12, "mamba_d_state": 64, "num_local_experts": 0},
    "gemma4_text": WINDOW
    | three_then_full("sliding_attention")
    | {"global_head_dim": 128, "hidden_size_per_layer_input": 64}
    | {"vocab_size_per_layer_input": 49152},
    "phi": {},
}


def main() -> None:
    for family, options in (OTHERS | PACKED).items():
        with quiet():
            ours, theirs, gap = measure(family, options)
        print(f"{family}: {ours:.1f} s, {theirs / ours:.1f} times as fast; scores within {gap:.0e}")


def measure(family: str, options: dict[str, Any]) -> tuple[float, float, float]:
    """Our seconds, with the check of a family's cache; the loop's; and the largest difference."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)
    contexts = workload("sst2", INPUTS, shots=16)[1]
    tokens = {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(family, **SIZES, **HEADS, **tokens, **options)
    with tempfile.TemporaryDirectory() as folder:
        torch.manual_seed(0)
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        model = load(folder)
        network, ids = untouched(model)[0], model.encoder.encode(contexts[::STRIDE])
        loop(network, ids[:1], tokenizer, True)  # the first pass reads the weights from the disk
        theirs, expected = timed(loop, network, ids, tokenizer, True)
        ours, scores = timed(model.log_probs, contexts, LABELS)
    return ours, theirs * STRIDE, np.abs(scores[::STRIDE] - expected).max()
