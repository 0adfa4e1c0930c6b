"""Time whichever calibkit is on the path, in a process of its own so that its memory shows."""

import json
import resource
import sys
import time

import transformers

import calibkit

name, dtype, contexts, labels = json.load(sys.stdin)
transformers.AutoModelForCausalLM  # noqa: B018 - importing it is no part of loading
start = time.perf_counter()
model = calibkit.load_model(name, dtype=dtype, device="cpu")
loading = time.perf_counter() - start
model.log_probs([f"{n} " * 100 for n in range(4)], labels)  # a warm-up that shares no prefix
start = time.perf_counter()
scores = model.log_probs(contexts, labels).tolist()
seconds = time.perf_counter() - start
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1e3)
print(json.dumps({"seconds": seconds, "scores": scores, "loading": loading, "peak": peak}))
