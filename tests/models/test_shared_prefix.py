"""Labels of which only some merge with the context's last token."""

import json
import pickle
import shutil

import numpy as np
import pytest

from calibkit import CalibkitError, FewShotClassifier, load_task, make_task, saved, sweep
from tests.parts import ROOT, Oracle

TEMPLATE = "Review: {text}\nSentiment:{label}"
SIGNS = {"Negative": "-", "Positive": "+"}
TASK = load_task("sample_sentiment")


@pytest.fixture(scope="module")
def plain(gpt2):
    return Oracle(gpt2.name, gpt2.settings["revision"])


@pytest.mark.parametrize(
    "context, labels",
    [
        ("Review: Dull.\nScore: 1", ["0", "."]),
        ("Review: Dull.\nSentiment:", ["+", "-"]),
        ("A long day. " * 12 + "It was un", ["der", "!", "believable"]),
    ],
)
def test_log_odds_are_those_of_the_whole_texts(gpt2, plain, context, labels):
    ids = plain.encode(context)
    assert len({plain.encode(context + one)[: len(ids)] == ids for one in labels}) == 2
    whole = np.array([plain.score(plain.encode(context + one), 1) for one in labels])
    (scores,) = gpt2.log_probs([context], labels)
    np.testing.assert_allclose(scores - scores[0], whole - whole[0], atol=1e-3)


def test_only_the_stored_runs_that_were_wrong_run_again(gpt2, tmp_path):
    """The release wrote this file, with a space before the signs and then without."""
    out = shutil.copy(ROOT / "tests/data/release/signs.jsonl", tmp_path / "runs.jsonl")
    stored = [json.loads(line)["key"] for line in out.read_text().splitlines()]
    keys = [
        sweep(task, model=gpt2, seeds=0, shots=2, test_size=4, out=out)["key"][0]
        for template in (TEMPLATE.replace(":{l", ": {l"), TEMPLATE)
        for task in [make_task(TASK.train, TASK.test, template=template, labels=SIGNS)]
    ]
    assert keys[0] == stored[0] and keys[1] != stored[1]


@pytest.mark.parametrize("method", ["contextual", "leave_one_out"])
def test_an_earlier_estimator_is_fitted_again_or_refused(gpt2, monkeypatch, method):
    clf = FewShotClassifier(gpt2, template=TEMPLATE, labels=SIGNS, calibration=method, shots=4)
    expected = clf.fit(TASK.train["text"], TASK.train["label"]).predict_proba(["Fine."])
    clf.__getstate__()["_fitted"]["arrays"]["log_bias"][0] += 3  # as the wrong scores would have it
    with monkeypatch.context() as patch:
        patch.setattr(saved, "FORMAT_VERSION", 2)
        content = pickle.dumps(clf)
    if method == "contextual":
        np.testing.assert_allclose(pickle.loads(content).predict_proba(["Fine."]), expected, 1e-3)
    else:
        with pytest.raises(CalibkitError, match="fitted on wrong scores"):
            pickle.loads(content)
