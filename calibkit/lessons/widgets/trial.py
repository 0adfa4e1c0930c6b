"""What the prompt lab computes for one prompt, with no widget in it."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from wordfreq import word_frequency

from calibkit.answering import AnsweringPrompt, room_for
from calibkit.calibration import METHODS, Evidence, content_free_proba
from calibkit.calibration.contextual import first_token_scores
from calibkit.errors import some, warn
from calibkit.files import data_path
from calibkit.lessons import plots
from calibkit.lessons.chart import Chart
from calibkit.lessons.widgets.panel import model_options
from calibkit.models import Model, generates, likeliest_tokens, require_generation
from calibkit.names import model_name, task_name
from calibkit.prompts import Prompt, Text
from calibkit.scoring import CalibratedPrompt, Scorer
from calibkit.tasks import Task

TOKENS = 5


@dataclass(frozen=True)
class Trial:
    """A prompt for a task, with its content-free inputs."""

    model: Model
    task: Task
    prompt: Prompt
    content_free: Sequence[str]

    def context(self, text: Text) -> str:
        """Give the exact string that the model sees."""
        model, prompt = self.model, self.prompt
        room = 0 if prompt.words else self.task.max_tokens
        scorer = Scorer(
            model, prompt, room_for(model, prompt, prompt.examples) if room is None else room
        )
        scorer.check_room()
        return scorer.contexts([text])[0][0]

    def answers(self, texts: Sequence[Text]) -> Any:
        """Give each text's answer without and with calibration."""
        if self.prompt.words:
            found, classes = self._calibrated().predict(texts), np.array(list(self.prompt.words))
            warn(found.warning)
            return classes[np.c_[found.scores.argmax(axis=1), found.proba.argmax(axis=1)]]
        return np.transpose([*self._answering().predict(texts).by_method.values()])

    def chart(self, text: Text) -> Chart:
        """Draw the likeliest next tokens, and what calibration does to one input."""
        context, model, series = self.context(text), self.model, {}
        if generates(model):
            tokens, proba = zip(*likeliest_tokens(model, context, TOKENS), strict=True)
            series["Next token"] = pd.Series(proba, list(map(repr, tokens)))
        if self.prompt.words:
            calibrated = self._calibrated()
            found = calibrated.predict([text])
            shares = {
                "The labels, p": softmax(found.scores[0]),
                "Content-free, p_cf": content_free_proba(
                    Evidence(calibrated.scorer, self.content_free).content_free
                ),
                "Calibrated": found.proba[0],
            }
            series |= {name: pd.Series(p, list(self.prompt.words)) for name, p in shares.items()}
            methods = ["", "none", "", "contextual"][-len(series) :]
        else:
            speaker = require_generation(model, "An open answer")
            bias: Any = self._answering().biases["contextual"]
            log_probs = speaker.next_log_probs([context])[0]
            scores = {
                "Content-free": pd.Series(softmax(bias)),
                "Their difference": pd.Series(first_token_scores(log_probs, bias, self.task.top_k)),
            }
            for name, values in scores.items():
                top = values.nlargest(TOKENS)
                series[name] = top.rename(lambda token: repr(speaker.decode([int(token)])))
            methods = ["none", "", "contextual"]
        source = f"{model_name(model.name)} on {task_name(self.task.name)}: 1 input"
        shown = textwrap.shorten(
            " | ".join(self.prompt.values(text).values()), 100, placeholder="…"
        )
        return plots.bars(series, methods, f"What the model makes of “{shown}”", source)

    def warn_of_odd_words(self) -> None:
        """Warn of label words that are no real words, which a model would copy all the same."""
        own = {word for words in self.task.prompt().words.values() for word in words}
        words = [word for words in self.prompt.words.values() for word in words if word not in own]
        if odd := [repr(word) for word in words if not word_frequency(word, "en")]:
            warn(f"A label word that is not English says nothing of its class: {some(odd)}.")

    def python(self, text: Text, rows: pd.DataFrame) -> str:
        """Write a program that prints both accuracies on `rows`, and both answers for `text`.

        All its names are inside one function, so that it can be pasted into any notebook.
        """
        prompt = self.prompt
        options = "".join(f", {key}={value!r}" for key, value in model_options(self.model).items())
        given: dict[str, Any] = {"template": prompt.template, "instruction": prompt.instruction}
        if prompt.words:
            given["labels"] = {label: list(words) for label, words in prompt.words.items()}
        else:
            given |= {"max_tokens": self.task.max_tokens, "top_k": self.task.top_k}
        given["content_free"] = list(self.content_free)

        def plain(one: Text) -> str:
            values = prompt.values(one)
            return repr(values if len(values) > 1 else values[prompt.fields[0]])

        body = [
            "import calibkit",
            "import pandas as pd",
            "",
            f"model = calibkit.load_model({self.model.name!r}{options})",
            "texts = [",
            *(f"    {plain(shown)}," for shown, _ in prompt.examples),
            "]",
            f"labels = {[label for _, label in prompt.examples]!r}",
            f"test = {self._rows_in_python(rows)}",
            "for method in ('none', 'contextual'):",
            f"    estimator = calibkit.FewShot{'Classifier' if prompt.words else 'Generator'}(",
            "        model,",
            "        calibration=method,",
            *(f"        {name}={value!r}," for name, value in given.items()),
            "    ).fit(texts, labels)",
            f"    accuracy = estimator.score(test[{prompt.fields!r}], test['label'])",
            f"    answer = str(estimator.predict([{plain(text)}])[0])",
            "    print(f'{method}: {accuracy:.0%} right; the input gets {answer!r}')",
        ]
        if self.task.files:
            body.remove("import pandas as pd")
        inside = "\n".join(f"    {line}".rstrip() for line in body)
        return f"def try_the_lab_prompt():\n{inside}\n\n\ntry_the_lab_prompt()"

    def _rows_in_python(self, rows: pd.DataFrame) -> str:
        """Load the test rows as the task was loaded or, if it has no file, write them out."""
        if not self.task.files:
            return f"pd.DataFrame({rows[[*self.prompt.fields, 'label']].to_dict('list')!r})"
        file = self.task.files[0]
        name = self.task.name if file.parent == data_path("tasks") else str(file.resolve())
        first = list(rows.index) == list(self.task.test.index[: len(rows)])
        chosen = f"head({len(rows)})" if first else f"loc[{rows.index.tolist()}]"
        return f"calibkit.load_task({name!r}).test.{chosen}"

    def _answering(self) -> AnsweringPrompt:
        limits: Any = {"max_tokens": self.task.max_tokens, "top_k": self.task.top_k}
        both = ("none", "contextual")
        return AnsweringPrompt.fit(self.model, self.prompt, both, self.content_free, **limits)

    def _calibrated(self) -> CalibratedPrompt:
        scorer = Scorer(self.model, self.prompt)
        scorer.check_room()
        evidence = Evidence(scorer, self.content_free)
        return CalibratedPrompt(scorer, METHODS["contextual"].fit(evidence))
