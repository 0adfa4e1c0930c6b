"""Sweeps over prompts: example sets, orders, formats and label patterns."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from numbers import Integral
from typing import Any

import pandas as pd
from tqdm import tqdm

from calibkit.defaults import DEFAULT_MODEL
from calibkit.errors import CalibkitError, unknown, warn
from calibkit.files import PathLike
from calibkit.models import Model, as_model, require_generation
from calibkit.results import ResultsFile, to_frame
from calibkit.results.frames import BOTH, Methods, check_open_methods, name_methods
from calibkit.runs import Run, Setting
from calibkit.tasks import PAPER_TASKS, Task, load_task
from calibkit.tasks.task import draw_orders


def sweep(
    task: Task | PathLike | Sequence[Task | PathLike],
    *,
    model: Model | PathLike = DEFAULT_MODEL,
    revision: str | None = None,
    shots: int | Iterable[int] = 4,
    seeds: int | Iterable[int] = (0, 1, 2, 3, 4),
    test_size: int = 300,
    calibration: Methods = BOTH,
    formats: str | Iterable[str] = "default",
    orders: int = 1,
    patterns: str | Iterable[str] = (),
    content_free: str | Iterable[str] | None = None,
    out: PathLike | None = None,
    progress: bool = False,
) -> pd.DataFrame:
    """Score many prompts. The result has a row for each run and calibration method.

    Each seed draws a set of examples, tried in `orders` orders and in each of `formats` ("all"
    is every one but the default). `patterns`, such as "PPPN", fix the examples' classes and take
    the place of `shots`. With `out`, runs are appended to that file, and those in it are skipped.
    """
    name_methods(calibration)
    shots, seeds = _numbers("shots", shots, 0), _numbers("seeds", seeds, 0)
    (test_size,), (orders,) = _numbers("test size", [test_size], 1), _numbers("orders", [orders], 1)
    formats, patterns = _listed(formats), _listed(patterns)
    if patterns and orders > 1:
        raise CalibkitError("A pattern fixes the order. Give patterns or orders, not both.")
    tasks = _tasks(task)
    for one in tasks:
        _formats(one, formats)
        if not one.classes:
            check_open_methods(one.name, calibration)
    with ResultsFile(out) if out is not None else nullcontext() as file:
        model = as_model(model, revision)
        runs: list[Run] = []
        for one in tasks:
            one = _answerable(one, model, progress)
            empty = one.content_free if content_free is None else tuple(_listed(content_free))
            settings = [
                Setting(model, one, format, one.test_rows(test_size, format), empty)
                for format in _formats(one, formats)
            ]
            runs += _plan(settings, shots, seeds, orders, patterns)
        return to_frame(_execute(runs, file, progress), calibration)


def _plan(
    settings: list[Setting], shots: list[int], seeds: list[int], orders: int, patterns: list[str]
) -> Iterator[Run]:
    for seed, setting in ((seed, setting) for seed in seeds for setting in settings):
        for pattern in patterns:
            rows = setting.task.draw_pattern(pattern, seed)
            yield Run(setting, {None: rows}, "patterns", seed, pattern=pattern)
        for count in [] if patterns else shots:
            if count == 0 and seed != seeds[0]:
                continue  # with no examples, every seed gives the same prompt
            drawn = {part: setting.task.draw(count, seed, part) for part in setting.parts}
            if orders == 1:
                yield Run(setting, drawn, "sets", seed)
                continue
            for order in draw_orders(count, orders, seed):
                examples = {part: [rows[i] for i in order] for part, rows in drawn.items()}
                yield Run(setting, examples, "orders", seed, "-".join(map(str, order)))


def _execute(runs: list[Run], file: ResultsFile | None, progress: bool) -> list[dict[str, Any]]:
    done = dict(file.records) if file else {}
    keys = dict.fromkeys(run.header["key"] for run in runs)
    todo = {run.header["key"]: run for run in runs if run.header["key"] not in done}
    warned = set()
    skipped = len(keys) - len(todo)
    for run in tqdm(
        todo.values(), total=len(keys), initial=skipped, disable=not progress, unit="run"
    ):
        record, warning = run.score()
        done[record["key"]] = record
        if file:
            file.append(record)
        if warning and run.setting not in warned:
            warned.add(run.setting)
            warn(f"{record['task']}, {record['shots']} shots, format {record['format']}: {warning}")
    return [done[key] for key in keys]


def _tasks(given: Task | PathLike | Sequence[Task | PathLike]) -> list[Task]:
    names = [name for one in _listed(given) for name in (PAPER_TASKS if one == "all" else [one])]
    if not names:
        raise CalibkitError("Name at least one task, such as sst2.")
    return [name if isinstance(name, Task) else load_task(name) for name in dict.fromkeys(names)]


def _formats(task: Task, names: list[str]) -> list[str]:
    others = [name for name in task.formats if name != "default"] or ["default"]
    chosen = [name for one in names for name in (others if one == "all" else [str(one)])]
    for name in chosen or [""]:
        if name not in task.formats:
            raise unknown(f"format of {task.name},", name, task.formats)
    return list(dict.fromkeys(chosen))


def _answerable(task: Task, model: Model, report: bool) -> Task:
    """Check that the model can do the task, and drop the answers that are too long for it."""
    if task.classes:
        return task
    require_generation(model, f"The task {task.name}")
    if task.max_tokens > 1:
        return task
    (base,) = model.count_tokens(["is"])
    kept = task.keeping(lambda answer: model.count_tokens([f"is {answer}"]) == [base + 1])
    note = f"{task.name}: {len(kept.test):,} of {len(task.test):,} test answers are one token"
    if kept.test.empty:
        raise CalibkitError(f"{note} for {model.name}. Raise max_tokens in the task's file.")
    if report:
        print(f"{note} for {model.name}; only those are used.", file=sys.stderr)
    return kept


def _listed(value: Any) -> list[Any]:
    single = isinstance(value, str | os.PathLike) or not isinstance(value, Iterable)
    return [value] if single else list(dict.fromkeys(value))


def _numbers(name: str, value: object, least: int) -> list[int]:
    numbers = _listed(value)
    if not numbers or not all(isinstance(n, Integral) and least <= int(n) < 2**32 for n in numbers):
        shown = ", ".join(map(repr, numbers)) or "nothing"
        raise CalibkitError(f"For {name}, give whole numbers of {least} or more, not {shown}.")
    return [int(number) for number in numbers]
