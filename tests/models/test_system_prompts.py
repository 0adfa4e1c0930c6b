"""A system prompt opens every conversation, and is a part of the model wherever that goes."""

import pickle
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from calibkit import (
    CalibkitError,
    FewShotClassifier,
    choose,
    compare,
    load_model,
    load_results,
    load_task,
    sweep,
)
from calibkit.models.cache import CachedModel
from tests.models.test_chat import INSTRUCT, templated_scores, with_template
from tests.parts import Oracle, save_tiny

SYSTEM = "You sort {text} for a shop."
OPENING = {"role": "system", "content": SYSTEM}
TEMPLATE = "{% for m in messages %}<{{ m.role }}>{{ m.content }}\n{% endfor %}" + (
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    found = save_tiny(tmp_path_factory.mktemp("chat"), window=2048)
    Path(found, "chat_template.jinja").write_text(TEMPLATE)
    return found


def test_scores_equal_a_plain_pass_over_what_the_template_writes():
    model = load_model(INSTRUCT, chat=True, system=SYSTEM)
    plain, replies = Oracle(INSTRUCT, model.settings["revision"]), ["Yes", "Not at all"]
    turns = [OPENING, {"role": "user", "content": "Is ice hot?"}]
    expected = templated_scores(plain, turns, replies)
    np.testing.assert_allclose(model.log_probs(["Is ice hot?"], replies)[0], expected, atol=1e-3)
    question = pd.DataFrame({"question": ["Is ice hot?"], "options": [replies]})
    table = choose(question, model, by="text", template="{question}", progress=False)
    np.testing.assert_allclose(table["log_probs"][0][0], expected, atol=1e-3)


def test_the_cache_and_a_worker_keep_system_prompts_apart(folder):
    models = [load_model(folder, chat=True, system=one) for one in (None, "", SYSTEM, "Be kind.")]
    expected = [model.log_probs(["x"], ["good"]).item() for model in models]
    assert len(set(expected)) == 4
    for model, score in zip(models, expected, strict=True):
        for twin in (CachedModel(model, on_disk=True), pickle.loads(pickle.dumps(model))):
            assert twin.log_probs(["x"], ["good"]).item() == pytest.approx(score, abs=1e-5)


def test_runs_are_kept_apart_and_an_estimator_keeps_the_prompt(folder, tmp_path):
    options = {"model": folder, "chat": True, "shots": 2, "seeds": 1, "test_size": 4}
    options["out"] = tmp_path / "runs.jsonl"
    without, runs = (sweep("sample_topic", system=one, **options) for one in (None, SYSTEM))
    assert list(compare(load_results(options["out"]))["system"].dropna()) == [SYSTEM] * 2
    with pytest.raises(CalibkitError, match="baseline"):
        compare(pd.concat([without[:1], runs[1:]]))

    fitted = FewShotClassifier.from_run(runs.iloc[0], "sample_topic")
    record = runs["record"].iloc[0]
    joblib.dump(fitted, tmp_path / "saved.joblib")
    for one in (fitted, joblib.load(tmp_path / "saved.joblib")):
        proba = one.predict_proba(load_task("sample_topic").test["text"].iloc[record.test_rows])
        expected = softmax(record.log_probs, axis=1)[:, np.argsort(record.classes)]
        np.testing.assert_allclose(proba, expected, atol=1e-4)
    with pytest.raises(CalibkitError, match="or system prompt"):
        FewShotClassifier.from_run(without.iloc[1], "sample_topic", model=fitted.model)


@pytest.mark.parametrize("name", ["classify", "diagnose"])
def test_a_command_takes_it(command, folder, name):
    Path("rows.csv").write_text(
        "text,label\n" + "".join(f"{n}x,{'ab'[n % 2]}\n" for n in range(24))
    )
    table = ["rows.csv", "--show-prompt"] if name == "classify" else ["--out", "report.html"]
    flags = ["--examples", "rows.csv", "--model", folder, "--system", "Be\\nbrief."]
    result = command(name, *table, *flags, "--chat")
    shown = result.out if name == "classify" else Path("report.html").read_text("utf-8")
    assert result.status == 0 and "Be\nbrief." in shown
    assert "needs chat=True or --chat" in command(name, *table, *flags).err


@pytest.mark.parametrize(
    "turn", ["{{ raise_exception('No system role') }}", ""], ids=["raises", "drops it"]
)
def test_a_template_with_no_system_turn_is_refused(turn, tmp_path):
    start = "{% for m in messages %}{% if m.role == 'system' %}"
    with_template(start + turn + "{% else %}[{{ m.content }}]{% endif %}{% endfor %}", tmp_path)
    with pytest.raises(CalibkitError, match="system"):
        load_model(tmp_path, chat=True, system=SYSTEM)


def test_a_conversation_cannot_bring_a_second_one(folder):
    turns = [OPENING, {"role": "user", "content": "x"}]
    with pytest.raises(CalibkitError, match="leave out the conversation's own"):
        load_model(folder, chat=True, system=SYSTEM).log_probs([turns], ["good"])
