"""Build a run's prompt again from its task, so that it can classify new texts."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from calibkit.errors import CalibkitError
from calibkit.experiments.design import Cell, Design, Setting
from calibkit.experiments.jobs import Job
from calibkit.experiments.run import Run
from calibkit.files import PathLike
from calibkit.models import Model, as_model, load_model
from calibkit.prompts import Example
from calibkit.tasks import Task, load_task


def rebuilt(row: Any, task: Task | PathLike, model: Model | PathLike | None) -> tuple[Job, Model]:
    """Give the job and the model of a row of results. Refuse if either has changed since."""
    run = getattr(row, "record", None)
    if not isinstance(run, Run):
        raise CalibkitError(
            "Give one row of what sweep or load_results returns. To take a row out of a DataFrame, "
            "even out of one that has no others, use .iloc[0]."
        )
    if not run.classes or not run.fitted or not isinstance(row.options, dict):
        raise CalibkitError(
            f"This row of {row.calibration!r} is no classifier with a calibration method. It has "
            "open answers, a prompt that did not fit, or answers that were only stored."
        )
    model, task = _model_of(run, model), load_task(task).reworded()
    design = Design(test_size=len(run.gold), content_free=run.content_free_inputs)
    comparable = run.format in task.formats and task.classes == run.classes
    setting = Setting(design, task, run.format, model, "") if comparable else None
    if setting is None or setting.key != run.setting:
        raise CalibkitError(
            f"This task does not have the rows, or the wording of the format {run.format!r}, that "
            "the run had. Give the task as it was, or repeat the sweep."
        )
    job = setting.job(Cell(*(run[key] for key in Cell._fields)), spare=True)
    if job.run.key != run.key:
        raise CalibkitError(
            "One of this run's examples has the text of a test row, so its accuracy is too high. "
            "Repeat the sweep, which now draws other examples."
        )
    return _with_class_values(job, task.class_values), model


def _with_class_values(job: Job, values: Mapping[str, Any]) -> Job:
    """Give a job's classes the types that they had in the user's table. A run stores strings."""

    def converted(examples: Sequence[Example]) -> list[Example]:
        return [(text, values.get(label, label)) for text, label in examples]

    ((prompt, texts),) = job.parts
    labels = {values.get(label, label): words for label, words in prompt.words.items()}
    prompt = replace(prompt, labels=labels, examples=converted(prompt.examples))
    return replace(job, parts=[(prompt, texts)], spare=converted(job.spare))


def _model_of(run: Run, given: Model | PathLike | None) -> Model:
    if given is None or isinstance(given, str | os.PathLike):
        if run.server:  # a file must not decide where a user's texts and key are sent
            raise CalibkitError(
                f"This run used the server {run.server}. Give the model from load_model as `model`."
            )
        options: Any = {"revision": run.revision, "dtype": run.dtype}
        given = load_model(given or run.model, chat="chat" in run, system=run.system, **options)
    model = as_model(given, chat="chat" in run)
    settings = {"system": None, **model.settings}
    if model.name != run.model or any(run.get(key) != one for key, one in settings.items()):
        raise CalibkitError(
            f"This run used {run.model}, and the model given has another name, revision, "
            "precision, chat template or system prompt. Leave `model` out, or repeat the sweep."
        )
    return model
