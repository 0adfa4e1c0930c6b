"""Sweeps over prompts: example sets, orders, formats and label patterns."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from numbers import Integral
from typing import Any

import pandas as pd
from tqdm import tqdm

from calibkit.calibration import ClassPrior
from calibkit.defaults import DEFAULT_MODEL
from calibkit.errors import CalibkitError, unknown, warn
from calibkit.files import PathLike
from calibkit.gathering import check_model
from calibkit.jobs import Job, Machines
from calibkit.models import Model, as_model, chat_of, require_generation
from calibkit.results import Record, ResultsFile, to_frame
from calibkit.results.outcomes import BOTH, Comparison, Methods
from calibkit.runs import Run, Setting
from calibkit.tasks import PAPER_TASKS, Task, load_task
from calibkit.tasks.task import draw_orders


def sweep(
    task: Task | PathLike | Sequence[Task | PathLike],
    *,
    model: Model | PathLike = DEFAULT_MODEL,
    revision: str | None = None,
    dtype: str | None = None,
    device: str | None = None,
    chat: bool = False,
    base_url: str | None = None,
    scheduler: str | None = None,
    shots: int | Iterable[int] = 4,
    seeds: int | Iterable[int] = (0, 1, 2, 3, 4),
    test_size: int = 300,
    calibration: Methods = BOTH,
    class_prior: ClassPrior | None = None,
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
    `scheduler` is the address of a Dask cluster; `load_model` explains the model's options.
    """
    comparison = Comparison.of(calibration, class_prior)
    shots, seeds = _numbers("shots", shots, 0), _numbers("seeds", seeds, 0)
    (test_size,), (orders,) = _numbers("test size", [test_size], 1), _numbers("orders", [orders], 1)
    formats, patterns = _listed(formats), _listed(patterns)
    if patterns and orders > 1:
        raise CalibkitError("A pattern fixes the order. Give patterns or orders, not both.")
    tasks = _tasks(task)
    for one in tasks:
        _formats(one, formats)
        comparison.check(one.name, one.classes)
    for choice in comparison.choices:
        choice.announce(has_prior=class_prior is not None and choice.name != "none")
    with ExitStack() as stack:
        file = None if out is None else stack.enter_context(ResultsFile(out))
        options = {"revision": revision, "dtype": dtype, "device": device, "base_url": base_url}
        load = partial(as_model, model, chat=chat, **options)
        if scheduler is None:
            machines: Machines = partial(_here, load())
        else:
            from calibkit.cluster import on_cluster

            machines = stack.enter_context(on_cluster(scheduler, load))
        runs: list[Run] = []
        for one in tasks:
            name, model_settings, kept = _admit(one, comparison, machines, progress)
            empty = one.content_free if content_free is None else tuple(_listed(content_free))
            settings = [
                Setting(name, model_settings, kept, form, kept.test_rows(test_size, form), empty)
                for form in _formats(one, formats)
            ]
            runs += _plan(settings, shots, seeds, orders, patterns)
        records = _execute(runs, comparison, machines, file, progress)
    return to_frame(records, calibration, class_prior)


def _here(model: Model, jobs: Iterable[Job]) -> Iterator[Any]:
    return (job(model) for job in jobs)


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


def _execute(
    runs: list[Run],
    comparison: Comparison,
    machines: Machines,
    file: ResultsFile | None,
    progress: bool,
) -> list[Record]:
    done = dict(file.records) if file else {}
    by_key = {run.header["key"]: run for run in runs}
    todo = [run for k, run in by_key.items() if k not in done or comparison.needs_model(done[k])]
    jobs = (run.job(comparison) for run in todo)
    warned, skipped = set(), len(by_key) - len(todo)
    bar = tqdm(machines(jobs), total=len(by_key), initial=skipped, disable=not progress, unit="run")
    for record, warning in bar:
        old = done.get(record["key"])
        if old:  # it gains what further methods need, and keeps all that it had
            predictions = old.get("predictions", {}) | record.get("predictions", {})
            record |= old | ({"predictions": predictions} if predictions else {})
        done[record["key"]] = record
        if file and record != old:
            file.append(record)
        if warning and record["setting"] not in warned:
            warned.add(record["setting"])
            warn(f"{record['task']}, {record['shots']} shots, format {record['format']}: {warning}")
    return [done[key] for key in by_key]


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


def _admit(
    task: Task, comparison: Comparison, machines: Machines, progress: bool
) -> tuple[str, dict[str, str], Task]:
    """The model's name and settings, and the task with only the rows that it can answer."""
    one_token = task.max_tokens == 1 and not task.classes
    answers = sorted({*task.train["label"], *task.test["label"]}) if one_token else []
    needs = None if task.classes else f"The task {task.name}"
    ((name, settings, short),) = machines([partial(_inspect, comparison, needs, answers)])
    if not one_token:
        return name, settings, task
    kept = task.keeping(short.__contains__)
    counts = f"{len(kept.test):,} of {len(task.test):,}"
    note = f"{task.name}: {counts} test answers are one token for {name}"
    if kept.test.empty:
        raise CalibkitError(f"{note}. Raise max_tokens in its file.")
    if progress:
        print(f"{note}; only those are used.", file=sys.stderr)
    return name, settings, kept


def _inspect(
    comparison: Comparison, needs_generation: str | None, answers: list[str], model: Model
) -> tuple[str, dict[str, str], set[str]]:
    """Check that the model can do a task. Give what names it, and its one-token answers."""
    check_model(model, comparison.choices)
    if needs_generation:
        require_generation(model, needs_generation)
    chat = chat_of(model)
    cue, space = ("", chat.lead) if chat else ("is", " ")
    base, *lengths = model.count_tokens([cue, *(cue + space + answer for answer in answers)])
    short = {answer for answer, n in zip(answers, lengths, strict=True) if n == base + 1}
    return model.name, dict(model.settings), short


def _listed(value: Any) -> list[Any]:
    single = isinstance(value, str | os.PathLike) or not isinstance(value, Iterable)
    return [value] if single else list(dict.fromkeys(value))


def _numbers(name: str, value: object, least: int) -> list[int]:
    numbers = _listed(value)
    if not numbers or not all(isinstance(n, Integral) and least <= int(n) < 2**32 for n in numbers):
        shown = ", ".join(map(repr, numbers)) or "nothing"
        raise CalibkitError(f"For {name}, give whole numbers of {least} or more, not {shown}.")
    return [int(number) for number in numbers]
