"""One sweep on one Dask worker and on two, each with one thread: SmolLM2-135M, SST-2, 4 shots."""

from functools import partial

import calibkit
from scripts.benchmarks.common import SMOL, timed
from scripts.local_cluster import local_cluster

RUNS, ROWS = 16, 40


def main() -> None:
    task, seconds = calibkit.load_task("sst2"), []
    for workers in (1, 2):
        with local_cluster(workers) as (address, _):
            sweep = partial(calibkit.sweep, task, model=SMOL, scheduler=address)
            sweep(seeds=range(8), shots=1, test_size=1)  # each worker imports torch
            seconds.append(timed(partial(sweep, seeds=range(RUNS), test_size=ROWS))[0])
    one, two = seconds
    print(
        f"{RUNS} runs of {ROWS} rows: 1 worker {one:.1f} s, two {two:.1f} s, {one / two:.2f} times"
    )
