"""The prompt lab: change any part of a prompt, and see what the model does with it."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import ipywidgets
import numpy as np
import pandas as pd

from calibkit.errors import CalibkitError, NoRoomError, counted, some
from calibkit.files import PathLike
from calibkit.lessons.widgets.examples import MOST_EXAMPLES, ExampleEditor
from calibkit.lessons.widgets.panel import (
    CopyButton,
    Panel,
    View,
    boxed,
    button,
    menu,
    tabled,
    text_box,
    typed,
)
from calibkit.lessons.widgets.trial import Trial
from calibkit.models import Model, generates
from calibkit.models.cache import CachedModel
from calibkit.names import task_name
from calibkit.prompts import Example, Prompt, Text
from calibkit.tasks import Task, load_task
from calibkit.tasks.task import inputs

SAMPLES = ("sample_reviews", "sample_news", "sample_feedback", "sample_facts")
ROWS, ROWS_A_STEP = 120, 40
_HINT = (
    "Edit, relabel or reorder the examples, or change any box and press Enter. Then press Score."
)
_TYPED = ("instruction", "template", "words", "content_free", "text")
_NO_TRY = "(choose one)"


class Draft(NamedTuple):
    """All that the controls held at one moment."""

    task: str
    examples: list[Example]
    format: str
    boxes: dict[str, str]
    edited: frozenset[str]
    """The boxes that the reader had typed in."""


class PromptLab(Panel):
    """Opens on a task's `prompt`, with `text` as its input.

    By default the examples are its first rows, and the input is one that calibration corrects.
    """

    def __init__(
        self,
        model: Model,
        task: Task | PathLike = SAMPLES[0],
        prompt: Prompt | None = None,
        text: Text | None = None,
    ) -> None:
        self.model: Any = CachedModel(model)
        first = load_task(task)
        loaded = [*(load_task(name) for name in SAMPLES if name != first.name), first]
        offered = [one for one in loaded if one.classes or generates(model) or one is first]
        self._tasks = {one.name: one.reworded() for one in offered}
        self._formats: dict[str, dict[str, dict[str, str]]] = {}  # by task, and then by name
        self._left: dict[str, Draft] = {}  # each task as the reader left it
        self._tries: dict[str, tuple[Draft, dict[str, Any]]] = {}
        self._scored: dict[str, View] = {}
        self._corrected: list[str] = []
        self._edited: set[str] = set()
        self._note = ""  # shown once, with the next result
        controls = {
            "task": menu("Task", {task_name(n): n for n in sorted(self._tasks)}, value=first.name),
            "instruction": text_box("Instruction", hint="optional"),
            "examples": ExampleEditor(),
            "format": menu("Format", []),
            "template": text_box("Template", hint="\\n is a line break"),
            "words": text_box("Label words"),
            "content_free": text_box("Content-free input", hint="| separates several"),
            "text": text_box("Input"),
        }
        self.controls, self.settling = controls, False
        self.copy, self.earlier = CopyButton(), menu("Bring back a try", [_NO_TRY])
        self._restore(self._fresh(first.name, prompt, text))
        # These come before the panel's own observers, which then show the result.
        controls["task"].observe(self._change_task, "value")
        controls["format"].observe(self._change_format, "value")
        for name in _TYPED:
            controls[name].observe(partial(self._note_edit, name), "value")
        self.earlier.observe(self._bring_back, "value")
        super().__init__(controls, self._describe, _HINT)
        self.score = button("Score", lambda: self.show(self._score), button_style="primary")
        actions = ipywidgets.HBox([self.score, self.copy, self.status])
        self.children = [self.hint, *controls.values(), self.earlier, actions, self.output]
        self.score.click()
        if text is None and self._corrected:  # open on an input that shows the effect
            self.set(text=self._corrected[0])
            self._tries = {name: (self._draft(), row) for name, (_, row) in self._tries.items()}
            self.refresh()

    @property
    def task(self) -> Task:
        """The task that is chosen."""
        return self._tasks[self.controls["task"].value]

    def _parts_of(self, name: str) -> tuple[Prompt, pd.DataFrame, str | None]:
        """Give a task's prompt with a pool of examples, its test rows, and any relation."""
        task = self._tasks[name]
        relation = next(iter(task.formats["default"]))
        train, test = (
            rows if relation is None else rows[rows["relation"] == relation]
            for rows in (task.showable, task.test)
        )
        pool = task.prompt(train.index[: 2 * MOST_EXAMPLES], relation=relation)
        return pool, test.head(ROWS), relation

    def _fresh(self, name: str, prompt: Prompt | None = None, text: Text | None = None) -> Draft:
        """Give what the controls hold when a task is first opened."""
        task, (pool, rows, relation) = self._tasks[name], self._parts_of(name)
        prompt = prompt or replace(pool, examples=pool.examples[:4])
        self._formats[name] = {
            f"{form}: {_summary(_wording(one[relation]))}": _wording(one[relation])
            for form, one in task.formats.items()
            if relation in one and form != "own"
        }
        boxes = _wording(prompt) | {
            "content_free": " | ".join(task.content_free),
            "text": " | ".join(prompt.values(text or inputs(rows[:1], prompt)[0]).values()),
        }
        return Draft(
            name, list(prompt.examples), next(iter(self._formats[name])), boxes, frozenset()
        )

    def _draft(self) -> Draft:
        values = {name: control.value for name, control in self.controls.items()}
        boxes, edited = {name: values[name] for name in _TYPED}, frozenset(self._edited)
        return Draft(self._open, values["examples"], values["format"], boxes, edited)

    def _restore(self, draft: Draft) -> None:
        """Fill every control from a draft."""
        controls, (self._pool, self._rows, _) = self.controls, self._parts_of(draft.task)
        self._open, self._edited, self.settling = draft.task, set(draft.edited), True
        controls["examples"].load(self._pool, draft.examples)
        controls["format"].options = list(self._formats[draft.task])
        controls["words"].layout.display = None if self._pool.words else "none"
        controls["words"].placeholder = f"a word for each of: {', '.join(self._pool.words)}"
        self.set(task=draft.task, format=draft.format, **draft.boxes)

    def _note_edit(self, name: str, change: object) -> None:
        if not self.settling:
            self._edited.add(name)

    def _change_task(self, change: Any) -> None:
        """Return to a task as it was left. A new one takes over the typed text that suits any."""
        if self.settling:
            return
        old = self._left[self._open] = self._draft()
        if (new := self._left.get(change["new"])) is None:
            new, kept = self._fresh(change["new"]), old.edited - {"template", "words"}
            new = new._replace(boxes=new.boxes | {n: old.boxes[n] for n in kept}, edited=kept)
            names = [self.controls[name].description for name in _TYPED if name in kept]
            self._note = f"What you typed is still under: {some(names)}." if names else ""
        self._restore(new)

    def _change_format(self, change: Any) -> None:
        """Take a format's wording. A template or words that were typed become a format too."""
        if self.settling:
            return
        draft, formats = self._draft(), self._formats[self._open]
        if draft.edited & {"template", "words"}:
            own = {name: draft.boxes[name] for name in ("instruction", "template", "words")}
            formats[f"yours: {_summary(own)}"] = own
        kept = draft.edited - {"template", "words"}
        boxes = draft.boxes | formats[draft.format] | {name: draft.boxes[name] for name in kept}
        self._restore(draft._replace(boxes=boxes, edited=kept))

    def _bring_back(self, change: Any) -> None:
        """Restore a past try. A prompt that was not scored yet joins the tries first."""
        if change["new"] == _NO_TRY:
            return
        now = self._left[self._open] = self._draft()
        if not any(_same_prompt(now, draft) for draft, _ in self._tries.values()):
            self._remember(["not scored", ""])
        self._restore(self._tries[change["new"]][0])
        self.earlier.value = _NO_TRY
        self.refresh()

    def _trial(self) -> tuple[Trial, Text]:
        """Read a prompt and an input from the controls."""
        given = {name: typed(self.controls[name].value) for name in _TYPED}
        classes, words = self.task.classes, given["words"].split(",")
        if classes and len(words) != len(classes):
            raise CalibkitError(
                f"Under Label words, type one each for {some(classes)}, with commas."
            )
        template, instruction = (given[n].replace("\\n", "\n") for n in ("template", "instruction"))
        labels = {c: word.split("|") for c, word in zip(classes, words, strict=False)} or None
        examples, fields = self.controls["examples"].value, self._pool.fields
        if set(Prompt(template).fields) != set(fields):
            raise CalibkitError(f"The Template needs {some([f'{{{name}}}' for name in fields])}.")
        for shown, label in examples:
            typed(" ".join([*shown.values(), label]))
        parts = given["text"].split(" | ", len(fields) - 1)
        if len(parts) < len(fields):
            raise CalibkitError(f"Under Input, type {' | '.join(fields)}.")
        empty = [one.strip() for one in given["content_free"].split("|")]
        trial = Trial(self.model, self.task, Prompt(template, labels, instruction, examples), empty)
        return trial, dict(zip(fields, parts, strict=True))

    def _describe(self, **values: Any) -> View:
        self.copy.text = ""
        trial, text = self._trial()
        try:
            context = trial.context(text)
        except NoRoomError:
            raise CalibkitError(
                "The prompt is too long for the model. Remove an example."
            ) from None
        trial.warn_of_odd_words()
        before, after = map(str, trial.answers([text])[0])
        unscored = View(
            f"Press Score to try this prompt on {counted(len(self._rows), 'test row')}."
        )
        scored = self._scored.get(_key(trial), unscored)
        table = pd.DataFrame([row for _, row in reversed(self._tries.values())])
        tries = tabled("Your tries", table, "tries") if self._tries else ""
        self.copy.text = trial.python(text, self._rows)
        code = boxed(self.copy.text, "python")
        answers = f"The input's answer: {before!r} uncalibrated, {after!r} calibrated."
        if not (before and after):
            answers += " An empty answer means that the model chose to end the line at once."
        note, self._note = self._note, ""
        return View(
            f"{note}\n{scored.text}\n{answers}".strip(),
            trial.chart(text),
            context,
            f"{scored.more}{tries}<details><summary>The same in Python</summary>{code}</details>",
        )

    def _score(self) -> View:
        trial, _ = self._trial()
        if _key(trial) in self._scored:
            return self._describe()
        self._describe()  # it raises whatever is wrong with the prompt
        texts, gold, steps = inputs(self._rows, trial.prompt), self._rows["label"].to_numpy(), []
        self.output.value = replace(self.view, text="Scoring the test rows…").html()
        for start in range(0, len(texts), ROWS_A_STEP):
            self.status.value = f'<progress value="{start}" max="{len(texts)}"></progress> Scoring'
            with warnings.catch_warnings(action="ignore"):  # the input's own warning is enough
                steps.append(trial.answers(texts[start : start + ROWS_A_STEP]))
        before, after = np.concatenate(steps).T
        shown = [" | ".join(trial.prompt.values(text).values()) for text in texts]
        rows = pd.DataFrame({"input": shown, "truth": gold, "before": before, "after": after})
        flipped = rows[before != after].replace(
            {"before": {"": "(empty)"}, "after": {"": "(empty)"}}
        )
        self._corrected = list(flipped["input"][flipped["after"] == flipped["truth"]])
        counts = [int((answers == gold).sum()) for answers in (before, after)]
        self._scored[_key(trial)] = View(
            f"Of {counted(len(gold), 'test row')}, the prompt gets {counts[0]} right before "
            f"calibration and {counts[1]} after. {counted(len(flipped), 'answer')} flipped.\n"
            "Whatever the prompt asks, the test rows stay those of its task, such as: "
            + " ".join(self._pool.example(texts[0], gold[0]).split()),
            more=tabled("The answers that flipped", flipped, "flips") if len(flipped) else "",
        )
        self._remember([f"{count / len(gold):.0%}" for count in counts])
        return self._describe()

    def _remember(self, accuracies: Sequence[str]) -> None:
        draft, number = self._draft(), len(self._tries) + 1
        last = [*self._tries.values()][-1][0] if self._tries else draft
        row = {
            "try": number,
            "changed": _changes(last, draft),
            "task": task_name(draft.task),
            "labels": " ".join(str(label)[:3] for _, label in draft.examples),
            "template": draft.boxes["template"],
            "words": draft.boxes["words"],
            "content-free": draft.boxes["content_free"],
            **dict(zip(("before", "after"), accuracies, strict=True)),
        }
        self._tries[f"Try {number}: {row['task']}, {' to '.join(filter(None, accuracies))}"] = (
            draft,
            row,
        )
        self.earlier.options = [_NO_TRY, *self._tries]
        self.earlier.value = _NO_TRY


def _same_prompt(one: Draft, other: Draft) -> bool:
    """Say whether two drafts differ at most in an input that was not typed."""
    names = [name for name in _TYPED if name != "text" or name in one.edited]
    return one[:2] == other[:2] and all(one.boxes[name] == other.boxes[name] for name in names)


def _summary(wording: dict[str, str]) -> str:
    return f"'{wording['template']}' {wording['words']}".strip()


def _changes(old: Draft, new: Draft) -> str:
    """Name the parts of the prompt that differ between two tries."""
    if old.task != new.task:
        return "task"
    boxes = [name for name in _TYPED if name != "text" and old.boxes[name] != new.boxes[name]]
    return ", ".join(["examples"] * (old.examples != new.examples) + boxes).replace("_", "-")


def _wording(prompt: Prompt) -> dict[str, str]:
    """Give a prompt's format, as the boxes show it."""
    return {
        "instruction": prompt.instruction.replace("\n", "\\n"),
        "template": prompt.template.replace("\n", "\\n"),
        "words": ", ".join("|".join(words) for words in prompt.words.values()),
    }


def _key(trial: Trial) -> str:
    return repr([trial.task.name, trial.prompt, trial.content_free])
