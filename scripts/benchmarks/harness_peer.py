"""Time lm-evaluation-harness on some requests. It runs in its own environment."""

import json
import sys
import time

from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

name, revision, requests, sizes = json.load(sys.stdin)
model = HFLM(name, revision=revision, dtype="float32", device="cpu")


def score(pairs: list[list[str]], size: int) -> tuple[float, list[float]]:
    model.batch_size_per_gpu = size
    instances = [Instance("loglikelihood", {}, tuple(pair), 0) for pair in pairs]
    start = time.perf_counter()
    found = model.loglikelihood(instances, disable_tqdm=True)
    return time.perf_counter() - start, [total for total, _ in found]


score(requests[:5], 1)
fastest = min(sizes, key=lambda size: score(requests[:80], size)[0])
print(json.dumps([fastest, *score(requests, fastest)]))
