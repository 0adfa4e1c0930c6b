"""Ten times the inputs or the classes, and peak memory, in a process that holds nothing else."""

import subprocess
import sys

from scripts.benchmarks.common import LABELS, SMOL, cold, load, timed, workload
from scripts.refresh_notebooks import peak_memory


def main() -> None:
    subprocess.run([sys.executable, "-m", "scripts.benchmarks.scaling"], check=True)


if __name__ == "__main__":
    model, (_, contexts) = load(SMOL), workload("sst2", 1000)
    model.log_probs(contexts[:8], LABELS)
    few, many = (timed(cold(model).log_probs, contexts[:n], LABELS)[0] for n in (100, 1000))
    print(f"{SMOL}: 100 inputs {few:.1f} s, 1,000 inputs {many:.1f} s, {many / few:.1f} times")
    for count in (10, 100):
        labels = [f" topic {n}" for n in range(count)]
        tokenising = timed(model.encoder.requests, contexts[:100], labels)[0]
        seconds = timed(cold(model).log_probs, contexts[:100], labels)[0]
        print(
            f"100 inputs, {count} classes: {seconds:.1f} s, of which {tokenising:.2f} s tokenising"
        )
    print(f"Peak memory: {peak_memory() / 1e9:.2f} GB")
