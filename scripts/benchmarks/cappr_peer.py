"""Time cappr with its prefix cache. It needs older libraries, so it runs in its own environment."""

import json
import sys
import time
from typing import Any

import torch
from cappr.huggingface.classify import cache_model, log_probs_conditional
from transformers import AutoModelForCausalLM, AutoTokenizer

name, revision, prefix, queries, labels = json.load(sys.stdin)
network = AutoModelForCausalLM.from_pretrained(name, revision=revision, dtype=torch.float32)
tokenizer = AutoTokenizer.from_pretrained(name, revision=revision)


def score(texts: list[str]) -> Any:
    # cappr puts a space after the prefix, and before each label.
    cached = cache_model((network, tokenizer), prefix.rstrip(" "), logits_all=False)
    words = [label.strip() for label in labels]
    return log_probs_conditional(texts, words, cached, batch_size=16, show_progress_bar=False)


score(queries[:2])
start = time.perf_counter()
scores = score(queries)
print(json.dumps([time.perf_counter() - start, [[sum(word) for word in row] for row in scores]]))
