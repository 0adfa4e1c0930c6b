"""Time the engine in a process of its own so that its memory shows."""

import json
import sys
import time
from pathlib import Path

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
# Not getrusage, whose peak starts at that of the parent process.
peak = 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
print(json.dumps({"seconds": seconds, "scores": scores, "loading": loading, "peak": peak}))
