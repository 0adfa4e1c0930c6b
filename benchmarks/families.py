"""Each newer family against a plain loop: SST-2, 16 shots, 100 inputs, and small random models."""

import tempfile
from typing import Any

import numpy as np
import torch
import transformers

from benchmarks.common import LABELS, SMOL, STRIDE, load, loop, timed, untouched, workload

SIZES = {"hidden_size": 384, "intermediate_size": 1024, "num_hidden_layers": 4}
HEADS = {"num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 64}
WINDOW = {"sliding_window": 256}  # the prompt has about 500 tokens
FAMILIES: dict[str, dict[str, Any]] = {
    "mistral": WINDOW,
    "gemma2": WINDOW,
    "gemma3_text": WINDOW | {"layer_types": ["sliding_attention"] * 3 + ["full_attention"]},
    "phi3": WINDOW,
    "olmo2": {},
    "smollm3": {},
}


def main() -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)
    contexts = workload("sst2", 100, shots=16)[1]
    tokens = {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    for family, options in FAMILIES.items():
        config = transformers.AutoConfig.for_model(family, **SIZES, **HEADS, **tokens, **options)
        with tempfile.TemporaryDirectory() as folder:
            torch.manual_seed(0)
            transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
            tokenizer.save_pretrained(folder)
            model = load(folder)
            ours, scores = timed(model.log_probs, contexts, LABELS)
            ids = model.encoder.encode(contexts[::STRIDE])
            theirs, expected = timed(loop, untouched(model)[0], ids, tokenizer, True)
        gap, ratio = np.abs(scores[::STRIDE] - expected).max(), theirs * STRIDE / ours
        print(f"{family}: {ours:.1f} s, {ratio:.1f} times as fast; scores within {gap:.0e}")
