"""Experiments for the notebooks: a sweep, with the recorded runs as its cache."""

import inspect
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import pandas as pd

from calibkit.defaults import DEFAULT_MODEL
from calibkit.errors import CalibkitError, note_stream, unknown
from calibkit.experiments.budget import QUICK_ORDERS, QUICK_ROWS, QUICK_SEEDS, duration, quick
from calibkit.experiments.design import Cell, Design, listed
from calibkit.experiments.results import BOTH, Comparison, Methods, to_frame
from calibkit.experiments.run import Run
from calibkit.experiments.store import ResultsFile, read_runs
from calibkit.experiments.sweeps import Tasks, named_tasks, sweep
from calibkit.files import PathLike, data_path, ignored_folder
from calibkit.models import OPTIONS, PINNED, Model, as_model
from calibkit.tasks import Task, load_task, outline_task, source_of_rows, task_names

ROWS = 200
"""The test rows in every recorded run, or all if a task has fewer."""

OWN_RUNS = Path("my_runs")
_QUICK = (
    f"The quick size has at most {QUICK_SEEDS} seeds and {QUICK_ORDERS} orders, and {QUICK_ROWS} "
    'test rows unless you say. For all that you asked for, make the size "full". In a lesson, '
    "that is SIZE in the first cell."
)
Models = Model | PathLike | Sequence[Model | PathLike]


def experiment(
    task: Tasks, model: Models = DEFAULT_MODEL, *, size: str = "quick", **design: Any
) -> pd.DataFrame:
    """Give the recorded runs that match these arguments, or else run a `sweep` with them.

    Recorded runs need no model and no download. Other runs are kept in the folder ``my_runs``,
    which git ignores, and where a second call finds them.

    Parameters
    ----------
    task, model
        As in `sweep`, but `model` may be a list too. Each model then gets the same arguments.
    size : {"quick", "full"}
        If it has to run, "quick" takes at most three seeds and six orders, and 40 test rows unless
        you give `test_size`. "full" runs all that the arguments ask for.
    **design
        The other arguments of `sweep`. Here `test_size` is 200 by default.

    Returns
    -------
    DataFrame
        As `sweep` returns it.

    Examples
    --------
    >>> runs = calibkit.experiment("sst2", seeds=0, orders=24)
    >>> runs.groupby("calibration")["accuracy"].size().to_dict()
    {'contextual': 24, 'none': 24}
    """
    if size not in ("quick", "full"):
        raise unknown("size", size, ("quick", "full"))
    known = [*inspect.signature(sweep).parameters, "size"]
    if strange := design.keys() - set(known):
        raise unknown("argument of experiment,", min(strange), known)
    models, tasks = listed(model), named_tasks(task)
    if not models:
        raise CalibkitError("Name at least one model.")
    frames = [_of_one_model(tasks, one, size, dict(design)) for one in models]
    return pd.concat(frames, ignore_index=True)


def _of_one_model(tasks: list[Any], model: Any, size: str, options: dict[str, Any]) -> pd.DataFrame:
    """Look up a model's runs, and run them if any is not recorded."""
    shape = {one.name: options.pop(one.name) for one in fields(Design) if one.name in options}
    plan = replace(Design(test_size=ROWS), **shape)
    out = options.pop("out", None)
    loading = {name: options.pop(name) for name in OPTIONS if name in options}
    if isinstance(model, str | os.PathLike):
        name = os.fspath(model)
        settings = {"revision": PINNED.get(name), "dtype": "float32"}
        settings |= {key: value for key, value in loading.items() if value not in (None, False)}
    else:
        model = as_model(model, **loading) if loading else model
        name, settings, loading = model.name, dict(model.settings), {}
    comparison = Comparison(options.get("calibration", BOTH), options.get("class_prior"))
    found = [find(one, name, settings, plan, comparison) for one in tasks]
    if all(all(runs) for runs in found) and not options.get("estimators"):
        recorded = [run for runs in found for run in runs if run]
        if out is not None:
            copy_runs(recorded, out)
        return comparison.frame(recorded)

    model = as_model(model, **loading)
    tasks = [load_task(one) for one in tasks]
    if size == "quick":
        plan = replace(quick(plan), test_size=shape.get("test_size", QUICK_ROWS))
        print(_QUICK, file=note_stream())
    folder = out
    if out is None:
        folder = ignored_folder(OWN_RUNS) / slug(name)
        folder.mkdir(exist_ok=True)
    print(f"These runs are not recorded. {duration(plan, tasks, model)}", file=note_stream())
    print(
        f"They are kept in {folder}, and those that it has are not run again.", file=note_stream()
    )
    options = asdict(plan) | {"progress": True} | options
    frames = []
    for one, runs in zip(tasks, found, strict=True):
        file = out or folder / f"{_topic(one, plan)}.jsonl"
        if plan.test_size == ROWS:
            copy_runs(filter(None, runs), file)
        frames.append(sweep(one, model=model, out=file, **options))
    return pd.concat(frames, ignore_index=True)


def copy_runs(runs: Iterable[Run], out: PathLike) -> None:
    """Add recorded runs to a results file, unless it has them."""
    with ResultsFile(out) as file:
        for run in runs:
            if run.key not in file.runs:
                file.append(run)


def load_recorded(*names: str, calibration: Methods = BOTH) -> pd.DataFrame:
    """Load whole files of the sweeps that come with calibkit, such as "smollm2-135m/orders"."""
    folder = data_path("results")
    known = [f"{path.parent.name}/{path.stem}" for path in sorted(folder.glob("*/*.jsonl"))]
    if strange := set(names) - set(known):
        raise unknown("recorded sweep", min(strange), known)
    runs = [run for name in names for run in read_runs(folder / f"{name}.jsonl")[0]]
    return to_frame({run.key: run for run in runs}.values(), calibration)


def find(
    given: Task | PathLike, name: str, settings: Mapping[str, Any], plan: Design, wanted: Comparison
) -> list[Run | None]:
    """Find the recording of each run of a task, or None where there is none."""
    if given not in task_names() or plan.test_size != ROWS or settings.keys() & {"base_url"}:
        return [None]
    # This file notes which version of its task's rows each recorded setting had.
    sources = json.loads(data_path("results", "sources.json").read_text())
    source = source_of_rows(str(given))
    files = sorted(data_path("results", slug(name)).glob("*.jsonl"))
    runs = [
        run
        for file in files
        for run in read_runs(file, containing=f'"{given}"')[0]
        if (run.task, run.model, "chat" in run) == (given, name, "chat" in settings)
        and all(
            run.get(key) == settings.get(key) for key in ("revision", "dtype", "system", "server")
        )
        and sources.get(run.setting) == source
    ]
    task = plan.prepare(outline_task(str(given), [run.format for run in runs]))
    content_free = list(task.content_free if plan.content_free is None else plan.content_free)
    wanted.check(task.name, task.classes)
    by_cell = {
        Cell(*(run[key] for key in Cell._fields)): run
        for run in runs
        if run.content_free_inputs == content_free
        and _has_wording(run, task)
        and not wanted.needs_model(run)
    }
    return [by_cell.get(cell) for cell in plan.cells(task)]


def _has_wording(run: Run, task: Task) -> bool:
    """Say whether the task's file still words the prompt as it did, so that an edit counts."""
    prompt = task.formats.get(run.format, {}).get(None)
    if prompt is None or run.template is None:
        return run.template is None
    now = [prompt.template, prompt.instruction, [list(words) for words in prompt.words.values()]]
    return now == list(run.wording.values())


def _topic(task: Task, plan: Design) -> str:
    """Name the file that takes a task's runs."""
    if task.name.startswith("sample_"):
        return "samples"
    if task.name == "dbpedia" and plan.formats != ["default"]:
        return "label_words"
    if plan.formats != ["default"]:
        return "lama_formats" if task.name == "lama" else "formats"
    if plan.patterns or plan.orders > 1:
        return "patterns" if plan.patterns else "orders"
    if plan.content_free is not None:
        return "content_free"
    return "classes" if task.classes else "open_answers"


def slug(model: str) -> str:
    """Name the folder that holds a model's runs."""
    return re.sub(r"[^\w.-]|^\.+", "_", Path(model).name.lower()) or "model"
