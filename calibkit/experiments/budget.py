"""What a design costs, and how to cut it down to a minute or two."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

from calibkit.errors import counted
from calibkit.experiments.design import Design
from calibkit.models import Model
from calibkit.tasks import Task
from calibkit.tasks.task import inputs

QUICK_OPERATIONS = 5e12
"""About a minute of two slow cores. It is fixed, so that a rerun asks for the same runs."""

GPU_SPEED = 50
SERVED_PARAMETERS = 1e8
"""A server's speed is unknown, so it gets as many tokens as the default model does."""

_STEPS = (
    *(("test_size", 100), ("seeds", 5), ("orders", 12), ("test_size", 60), ("seeds", 3)),
    *(("shots", 8), ("orders", 6), ("test_size", 40), ("seeds", 2), ("shots", 4)),
    *(("orders", 4), ("test_size", 24), ("seeds", 1), ("test_size", 16), ("shot counts", 1)),
)
"""What gives way, in turn, and the most that is left of it."""


def quick(design: Design, tasks: Sequence[Task], model: Model) -> Design:
    """The design, cut step by step until it is within the budget or can be cut no more."""
    speed = GPU_SPEED if getattr(model, "on_gpu", False) else 1
    budget = speed * QUICK_OPERATIONS / (2 * getattr(model, "parameters", SERVED_PARAMETERS))
    for name, most in _STEPS:
        if tokens(design, tasks, model) <= budget:
            break
        if name == "shots":
            shots = [count for count in design.shots if count <= most] or [min(design.shots)]
            design = replace(design, shots=shots)
        elif name == "shot counts":
            design = replace(design, shots=design.shots[-most:])
        elif name == "seeds":  # example sets can be compared only if there are two
            alone = design.patterns or design.formats != ["default"]
            design = replace(design, seeds=design.seeds[: most if alone else max(most, 2)])
        else:
            design = replace(design, **{name: min(getattr(design, name), most)})
    return design


def tokens(design: Design, tasks: Sequence[Task], model: Model) -> float:
    """About how many tokens the model reads."""
    total = 0.0
    for task in map(design.prepare, tasks):
        rows, length = min(design.test_size, len(task.test)), _row_length(task, model)
        for cell in design.cells(task):
            prompts = min(len(task.formats[cell.format]), rows)
            total += length * (rows + prompts * (cell.shots + 1))
    return total


def duration(design: Design, tasks: Sequence[Task], model: Model) -> str:
    """A sentence on the size of the work, and on its time at the speed of a short trial."""
    trial = [f"{number}: " + "a few words " * 10 for number in range(16)]
    model.log_probs(["A first call is slow"], [" a"])
    start = time.perf_counter()
    model.log_probs(trial, [" a"])
    speed = sum(model.count_tokens(trial)) / (time.perf_counter() - start)
    minutes = math.ceil(tokens(design, tasks, model) / speed / 60)
    runs = sum(len(design.cells(design.prepare(task))) for task in tasks)
    rows = min(design.test_size, max(len(task.test) for task in tasks))
    return (
        f"The {counted(runs, 'run')} of up to {rows} test rows should take about "
        f"{'a minute' if minutes == 1 else f'{minutes:,} minutes'}."
    )


def _row_length(task: Task, model: Model) -> float:
    """The tokens of an average row, with its answer or all its labels."""
    prompt = replace(next(iter(task.formats["default"].values())), instruction="")
    words = [f" {word}" for synonyms in prompt.words.values() for word in synonyms]
    rows = model.count_tokens([prompt.render(text) for text in inputs(task.test[:20], prompt)])
    answer = sum(model.count_tokens(words)) - len(words) if words else task.max_tokens
    return sum(rows) / len(rows) + answer
