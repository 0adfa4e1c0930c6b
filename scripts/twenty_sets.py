"""Record twenty sets of four examples, on the paper's four main tasks and on six models.

The five smaller models also get a second order of each set, and twenty sets on LAMA.
This takes many hours on two cores. It goes seed by seed across the models, so the design is
balanced whenever it stops, and a second run resumes.
"""

from typing import Any

from calibkit import load_model, sweep
from calibkit.experiments import recorded
from calibkit.experiments.design import Design
from calibkit.experiments.results import BOTH, Comparison
from calibkit.experiments.store import ResultsFile, read_runs
from calibkit.files import data_path, replacing
from calibkit.lessons.findings import FOUR
from calibkit.models import PINNED
from calibkit.models.cache import CachedModel
from scripts.record import note_sources

SMALLER = (
    "HuggingFaceTB/SmolLM2-135M",
    "openai-community/gpt2",
    "HuggingFaceTB/SmolLM2-360M",
    "openai-community/gpt2-medium",
    "openai-community/gpt2-large",
)
LARGEST = "HuggingFaceTB/SmolLM2-1.7B"
SEEDS, SEEDS_WITH_FORMATS = range(20), range(5)
WITH_EVIDENCE = (*BOTH, "domain", "leave_one_out")


class Recorder:
    """Records the runs of one model, which it loads only if some are missing."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.model: Any = None

    def record(self, topic: str, task: str, methods: tuple[str, ...], **design: Any) -> None:
        """Add to the file `topic` the runs of a design that no recording has."""
        settings = {"revision": PINNED[self.name], "dtype": "float32"}
        plan = Design(test_size=recorded.ROWS, **design)
        if all(recorded.find(task, self.name, settings, plan, Comparison(methods))):
            return
        print(self.name, topic, task, design, flush=True)
        # The cache lets both orders of a set share the scores of its first.
        self.model = self.model or CachedModel(load_model(self.name, device="cpu"))
        file = data_path("results", recorded.slug(self.name), f"{topic}.jsonl")

        # A run that only lacks some evidence keeps the scores that it was first recorded with.
        earlier = recorded.find(task, self.name, settings, plan, Comparison(BOTH))
        recorded.copy_runs(filter(None, earlier), file)
        results = sweep(
            task, model=self.model, test_size=recorded.ROWS, calibration=methods, out=file, **design
        )
        note_sources(task, results["setting"])

        latest = {run.key: run for run in read_runs(file)[0]}
        with replacing(file) as scratch, ResultsFile(scratch) as tidy:
            for run in latest.values():
                tidy.append(run)


def main() -> None:
    for seed in SEEDS:
        for name in (*SMALLER, LARGEST):
            recorder = Recorder(name)
            for task in FOUR:
                recorder.record("twenty_sets", task, WITH_EVIDENCE, seeds=seed)
                if name in SMALLER:
                    recorder.record("two_orders", task, BOTH, seeds=seed, orders=2)
                elif seed == 0:
                    recorder.record("twenty_sets", task, BOTH, seeds=seed, shots=0)
            if name in SMALLER:
                recorder.record("lama_sets", "lama", BOTH, seeds=seed)
            if name in SMALLER and seed in SEEDS_WITH_FORMATS:
                recorder.record("formats", "sst2", BOTH, seeds=seed, formats="all")


if __name__ == "__main__":
    main()
