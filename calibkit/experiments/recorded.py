"""Experiments for the notebooks: a sweep, with the recorded runs as its cache."""

import inspect
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, fields, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import pandas as pd

from calibkit.defaults import DEFAULT_MODEL
from calibkit.errors import note_stream, unknown
from calibkit.experiments.budget import QUICK_ORDERS, QUICK_ROWS, QUICK_SEEDS, duration, quick
from calibkit.experiments.design import Cell, Design
from calibkit.experiments.results import BOTH, Comparison, Methods, to_frame
from calibkit.experiments.run import Run
from calibkit.experiments.store import ResultsFile, read_runs
from calibkit.experiments.sweeps import Tasks, named_tasks, sweep
from calibkit.files import PathLike, data_path, ignored_folder, replacing
from calibkit.models import PINNED, Model, as_model
from calibkit.tasks import Task, load_task, outline_task, source_of_rows, task_names

ROWS = 200
"""The test rows in every recorded run, or all if a task has fewer."""

OWN_RUNS = Path("my_runs")
_QUICK = (
    f"The quick size has at most {QUICK_SEEDS} seeds and {QUICK_ORDERS} orders, and {QUICK_ROWS} "
    'test rows unless you say. For all that you asked for, make the size "full". In a lesson, '
    "that is SIZE in the first cell."
)
_LOADING = ("revision", "dtype", "device", "chat", "system", "base_url")


def experiment(
    task: Tasks, model: Model | PathLike = DEFAULT_MODEL, *, size: str = "quick", **design: Any
) -> pd.DataFrame:
    """Give the recorded runs that match these arguments, or else run a `sweep` with them.

    Recorded runs need no model and no download. Other runs are kept in the folder ``my_runs``,
    which git ignores, and where a second call finds them.

    Parameters
    ----------
    task, model
        As in `sweep`.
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
    for name in sorted(design.keys() - set(known)):
        raise unknown("argument of experiment,", name, known)
    shape = {field.name: design.pop(field.name) for field in fields(Design) if field.name in design}
    plan, tasks, out = (
        replace(Design(test_size=ROWS), **shape),
        named_tasks(task),
        design.pop("out", None),
    )
    loading = {name: design.pop(name) for name in _LOADING if name in design}
    if isinstance(model, str | os.PathLike):
        name = os.fspath(model)
        settings = {"revision": PINNED.get(name), "dtype": "float32"}
        settings |= {key: value for key, value in loading.items() if value not in (None, False)}
    else:
        model = as_model(model, **loading) if loading else model
        name, settings, loading = model.name, dict(model.settings), {}
    comparison = Comparison(design.get("calibration", BOTH), design.get("class_prior"))
    found = [_find(one, name, settings, plan, comparison) for one in tasks]
    if all(all(runs) for runs in found) and not design.get("estimators"):
        recorded = [run for runs in found for run in runs if run]
        if out is not None:
            _copy(recorded, out)
        return comparison.frame(recorded)

    recording = bool(os.environ.get("CALIBKIT_RECORD"))  # `make record` sets it
    loaded, ready = as_model(model, **loading), [load_task(one) for one in tasks]
    if size == "quick" and not recording:
        plan = replace(quick(plan), test_size=shape.get("test_size", QUICK_ROWS))
        print(_QUICK, file=note_stream())
    if (folder := out) is None:
        folder = (data_path("results") if recording else ignored_folder(OWN_RUNS)) / _slug(name)
        folder.mkdir(exist_ok=True)
    print(f"These runs are not recorded. {duration(plan, ready, loaded)}", file=note_stream())
    print(
        f"They are kept in {folder}, and those that it has are not run again.", file=note_stream()
    )
    frames = []
    for one, runs in zip(ready, found, strict=True):
        file = out or folder / f"{_topic(one, plan)}.jsonl"
        if plan.test_size == ROWS and not recording:
            _copy(filter(None, runs), file)
        options: Any = asdict(plan) | {"progress": True} | design
        frames.append(sweep(one, model=loaded, out=file, **options))
        if recording and one.name in task_names():
            _note_sources(one.name, frames[-1]["setting"])
    return pd.concat(frames, ignore_index=True)


def _copy(runs: Iterable[Run], out: PathLike) -> None:
    """Add recorded runs to a results file, unless it has them."""
    with ResultsFile(out) as file:
        for run in runs:
            if run.key not in file.runs:
                file.append(run)


def _sources() -> dict[str, str]:
    """Read the `source_of_rows` that each recorded setting's task had then."""
    return dict(json.loads(data_path("results", "sources.json").read_text()))


def _note_sources(task: str, settings: Iterable[str]) -> None:
    sources = _sources() | dict.fromkeys(settings, source_of_rows(task))
    with replacing(data_path("results", "sources.json")) as scratch:
        scratch.write_text(json.dumps(sources, indent=0, sort_keys=True) + "\n")


def load_recorded(*names: str, calibration: Methods = BOTH) -> pd.DataFrame:
    """Load whole files of the sweeps that come with calibkit, such as "smollm2-135m/orders"."""
    folder = data_path("results")
    known = [f"{path.parent.name}/{path.stem}" for path in sorted(folder.glob("*/*.jsonl"))]
    for name in set(names) - set(known):
        raise unknown("recorded sweep", name, known)
    runs = _read([folder / f"{name}.jsonl" for name in names])
    return to_frame({run.key: run for run in runs}.values(), calibration)


def _find(
    given: Task | PathLike, name: str, settings: Mapping[str, Any], plan: Design, wanted: Comparison
) -> list[Run | None]:
    """Find the recording of each run of a task, or None where there is none."""
    if given not in task_names() or plan.test_size != ROWS or settings.keys() & {"base_url"}:
        return [None]
    sources, source = _sources(), source_of_rows(str(given))
    runs = [
        run
        for run in _read(sorted(data_path("results", _slug(name)).glob("*.jsonl")))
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


def _slug(model: str) -> str:
    return re.sub(r"[^\w.-]|^\.+", "_", Path(model).name.lower()) or "model"


def _read(paths: Sequence[Path]) -> list[Run]:
    return [run for path in paths for run in _read_once(path, path.stat().st_mtime_ns)]


@lru_cache(maxsize=12)  # enough for one model, as all of them would take over 0.1 GB
def _read_once(path: Path, changed: int) -> list[Run]:
    return read_runs(path)[0]
