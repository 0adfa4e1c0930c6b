"""What every widget has: controls, a view of their result, and errors as sentences."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from html import escape
from typing import Any

import ipywidgets
from IPython.display import display

from calibkit.chart import Chart
from calibkit.errors import CalibkitError, CalibkitWarning
from calibkit.prompts import Prompt

MOST_CHARACTERS = 500
"""Typed text may be this long, so that a widget answers promptly."""

WIDE = {"style": {"description_width": "11em"}, "layout": {"width": "42em", "max_width": "95%"}}
_TEXT = "line-height:1.4;white-space:pre-wrap;overflow-wrap:anywhere"
_BOX = f"{_TEXT};background:#8881;padding:.6em"


@dataclass(frozen=True)
class View:
    text: str
    chart: Chart | None = None
    prompt: str = ""

    def html(self) -> str:
        parts = [f'<div class="summary" style="{_TEXT}">{escape(self.text)}</div>']
        if self.chart:
            parts.append(self.chart.html())
        return "".join(parts) + (boxed(self.prompt, "prompt") if self.prompt else "")

    def _ipython_display_(self) -> None:
        print("\n\n".join(filter(None, [self.text, self.prompt])))
        if self.chart:
            display(self.chart)


def boxed(text: str, name: str) -> str:
    return f'<pre class="{name}" style="{_BOX};max-height:22em;overflow:auto">{escape(text)}</pre>'


def attempt(action: Callable[[], View]) -> View:
    """ipywidgets swallows a callback's exceptions and warnings, so put them in the view."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", CalibkitWarning)
        try:
            view = action()
        except CalibkitError as error:
            view = View(str(error))
        except Exception as error:
            view = View(f"That did not work ({type(error).__name__}: {error}).")
    notes = dict.fromkeys(f"Note: {w.message}" for w in caught if w.category is CalibkitWarning)
    return replace(view, text="\n".join([view.text, *notes]))


class Panel(ipywidgets.VBox):
    """Shows `render(**values)` again whenever a control changes."""

    def __init__(self, controls: Mapping[str, Any], render: Callable[..., View]) -> None:
        self.controls, self.render = controls, render
        self.status, self.output = ipywidgets.HTML(layout={"height": "2em"}), ipywidgets.HTML()
        super().__init__([*controls.values(), self.status, self.output])
        self.add_class("calibkit")
        for control in controls.values():
            control.observe(self.refresh, "value")
        self.refresh()

    def __repr__(self) -> str:
        return "A widget. Run the notebook to use it."

    def refresh(self, change: object = None) -> None:
        values = {name: control.value for name, control in self.controls.items()}
        self.show(lambda: self.render(**values))

    def show(self, action: Callable[[], View]) -> None:
        self.status.value = "<progress></progress> Working"
        try:
            self.view = attempt(action)
            self.output.value = self.view.html()
        finally:
            self.status.value = ""


def text_box(name: str, value: str = "", hint: str = "") -> Any:
    return ipywidgets.Text(
        value, description=name, placeholder=hint, continuous_update=False, **WIDE
    )


def menu(name: str, options: Any, **more: Any) -> Any:
    return ipywidgets.Dropdown(options=options, description=name, **WIDE, **more)


def slider(name: str, value: int, most: int) -> Any:
    return ipywidgets.IntSlider(value, 0, most, description=name, continuous_update=False, **WIDE)


def typed(text: str) -> str:
    if len(text) > MOST_CHARACTERS:
        raise CalibkitError(
            f"That is {len(text):,} characters. Type at most {MOST_CHARACTERS} in a widget."
        )
    return text


def with_words(prompt: Prompt, words: str) -> Prompt:
    """The prompt with the label words typed, if any were."""
    if not typed(words).strip():
        return prompt
    given = words.split(",")
    if len(given) != len(prompt.words):
        wanted = ", ".join(prompt.words) or "a task with classes; this one has open answers"
        raise CalibkitError(f"Type one word, with commas between, for each of: {wanted}.")
    return replace(prompt, labels=dict(zip(prompt.words, given, strict=True)))
