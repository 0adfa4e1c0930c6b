"""Estimators saved with joblib: today's format, and a file of each kind from each earlier one."""

import copy
import json
import pickle
import shutil
import sys
import zlib
from contextlib import contextmanager
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from calibkit import CalibkitError, FewShotClassifier, load_model, pickled, saved
from calibkit.calibration import METHODS, TRANSFORMS, evidence
from tests.parts import ROOT, Oracle, save_tiny
from tests.servers import StandIn

SAVED = ROOT / "tests/data/saved"
RECORDS = {path.parent.name: json.loads(path.read_text()) for path in SAVED.glob("*/answers.json")}
CASES = sorted((folder, kind) for folder in RECORDS for kind in RECORDS[folder]["answers"])
PYTHON = "{}.{}".format(*sys.version_info)
X = [f"secret {word} {n}" for n, word in enumerate(["bad", "good"] * 12)]
Y = ["Negative", "Positive"] * 12


@pytest.fixture(autouse=True)
def beside_the_model(tmp_path, monkeypatch):
    """The files name their model as the folder "model"."""
    shutil.copytree(SAVED / "model", tmp_path / "model")
    monkeypatch.chdir(tmp_path)


def answers(estimator, texts):
    return getattr(estimator, "predict_proba", estimator.predict)(texts).tolist()


def assert_same(found, expected):
    if isinstance(expected[0], str):
        assert found == expected
    else:
        np.testing.assert_allclose(found, expected, atol=1e-3)


@contextmanager
def opened(folder, kind):
    """A served estimator holds its server's port, which is changed to that of a new server."""
    path = SAVED / folder / f"{kind}.joblib"
    if kind != "served":
        yield joblib.load(path)
        return
    with StandIn(Oracle("model")).serving() as url:
        content = path.read_bytes()
        old = content[content.index(b"http://") :][: len(url)]
        Path("served.joblib").write_bytes(content.replace(old, url.encode()))
        yield joblib.load("served.joblib")


@contextmanager
def files_run():
    """Collect the source file of each function that is called meanwhile."""
    names = set()
    sys.setprofile(lambda frame, event, argument: names.add(frame.f_code.co_filename))
    try:
        yield names
    finally:
        sys.setprofile(None)


@pytest.mark.parametrize("folder, kind", CASES)
def test_a_stored_file_predicts_as_it_did_and_again_once_saved_anew(folder, kind):
    record = RECORDS[folder]
    if kind.startswith("own") and record["python"] != PYTHON:
        with pytest.raises(CalibkitError, match="Load it under the Python that saved it"):
            joblib.load(SAVED / folder / f"{kind}.joblib")
        return
    load_model("model")  # importing torch under a profiler is slow
    with files_run() as run, opened(folder, kind) as estimator:
        assert_same(answers(estimator, record["inputs"]), record["answers"][kind])
        again = pickle.loads(pickle.dumps(estimator))
        assert_same(answers(again, record["inputs"]), record["answers"][kind])
    assert not [name for name in run if name.startswith("release.zip")]  # our old bytecode


def test_the_stored_files_cover_every_method_and_every_transform():
    today = f"v{saved.FORMAT_VERSION}"
    assert RECORDS[today]["answers"].keys() >= METHODS.keys()
    files = [path.read_bytes() for path in (SAVED / today).glob("*.joblib")]
    content = b"".join(zlib.decompress(one) if one[:1] == b"x" else one for one in files)
    assert all(name.encode() in content for name in TRANSFORMS)


@pytest.mark.parametrize("folder", ["v1", "v2"])
def test_an_unfitted_one_keeps_its_parameters(folder):
    clf = joblib.load(SAVED / folder / "unfitted.joblib")
    assert len(clf.fit(X, Y).prompt_.examples) == 2 and clf.model.name == "model"


@pytest.mark.parametrize("method", METHODS)
def test_a_file_names_only_public_classes_and_holds_no_text_beyond_the_prompt(method):
    rows = pd.DataFrame({"text": X, "email": "private"})
    clf = FewShotClassifier(load_model("model"), calibration=method, shots=2)
    content, named = pickle.dumps(clf.fit(rows, Y, unlabeled=X)), set()

    class Watching(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(f"{module}.{name}")
            return super().find_class(module, name)

    Path("saved").write_bytes(content)
    with open("saved", "rb") as file:
        again = Watching(file).load()
    assert {name for name in named if "numpy" not in name} == {
        "calibkit.estimators.FewShotClassifier"
    }
    assert content.count(b"secret") == 2 and b"private" not in content
    assert answers(again, X) == answers(clf, X)


@pytest.mark.parametrize("folder", ["v1", "v2"])
@pytest.mark.parametrize("kind", ["contextual", "auto", "generator"])
def test_other_weights_in_the_models_folder_are_refused(folder, kind):
    save_tiny("model", "llama", seed=1)
    with pytest.raises(CalibkitError, match=r"model now has other weights.*or fit again"):
        joblib.load(SAVED / folder / f"{kind}.joblib")


def test_another_chat_template_is_refused():
    path = Path("model/chat_template.jinja")
    path.write_text("Hello\n" + path.read_text())
    with pytest.raises(CalibkitError, match="now has another template"):
        joblib.load(SAVED / "v2/chat.joblib")


def test_another_model_on_the_server_is_refused_until_it_is_fitted_again(oracle):
    server = StandIn(Oracle("model"))
    with server.serving() as url:
        content = pickle.dumps(FewShotClassifier(load_model("m", base_url=url)).fit(X[:2], Y[:2]))
        server.plain, asked = oracle, len(server.bodies)
        clf = pickle.loads(content)
        assert len(server.bodies) == asked  # loading needs no server
        with pytest.raises(CalibkitError, match="now serves another model"):
            clf.predict(X[:1])
        assert len(clf.fit(X[:2], Y[:2]).predict(X[:1])) == 1


def test_a_users_bytecode_is_refused_by_another_python_and_a_newer_format_by_this_one(monkeypatch):
    clf = FewShotClassifier("model", calibration=lambda evidence: lambda s: softmax(s, axis=1))
    with monkeypatch.context() as patch:
        patch.setattr(pickled, "PYTHON", "Python 3.10")
        other = pickle.dumps(clf)
        patch.setattr(saved, "FORMAT_VERSION", 4)
        newer = pickle.dumps(clf)
    with pytest.raises(CalibkitError, match=r"bytecode of Python 3\.10"):
        pickle.loads(other)
    with pytest.raises(CalibkitError, match="saved by a newer calibkit"):
        pickle.loads(newer)


def test_a_copy_shares_the_model_even_if_its_folder_is_gone():
    clf = FewShotClassifier("model", calibration="probe", shots=2).fit(X, Y)
    expected = answers(clf, X)
    shutil.rmtree("model")
    assert answers(copy.copy(clf), X) == answers(copy.deepcopy(clf), X) == expected


MODULE = """from scipy.special import softmax

def sharpen(scores):
    return {factor} * scores

def mine(evidence):
    bias = evidence.content_free.mean(axis=0)
    return lambda scores{more}: softmax(sharpen(scores - bias), axis=1)
"""


@pytest.mark.parametrize("more", ["", ", hidden"])
def test_an_own_method_whose_helper_has_changed_or_gone_is_refused(monkeypatch, more):
    def edit(source):
        Path("my_method.py").write_text(source)
        sys.modules.pop("my_method", None)

    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    edit(MODULE.format(factor=1, more=more))
    clf = FewShotClassifier("model", calibration="my_method:mine", shots=2).fit(X, Y)
    content = pickle.dumps(clf)
    edit("# A comment changes nothing.\n" + MODULE.format(factor=1, more=more))
    assert answers(pickle.loads(content), X) == answers(clf, X)
    edit(MODULE.format(factor=1.01, more=more))
    with pytest.raises(CalibkitError, match="now gives other probabilities"):
        pickle.loads(content)
    edit("")
    with pytest.raises(CalibkitError, match=r"cannot be imported.*sharpen"):
        pickle.loads(content)


@pytest.mark.parametrize(
    "read",
    [
        lambda evidence: evidence.content_free[0],
        lambda evidence: evidence.unlabeled.mean(axis=0),
        lambda evidence: evidence.score(["N/A"]),
    ],
)
def test_a_transform_that_keeps_the_evidence_is_saved_without_its_texts(read):
    def mine(evidence):
        return lambda scores: softmax(scores - read(evidence), axis=1)

    rows = pd.DataFrame({"text": X, "email": "private"})
    clf = FewShotClassifier("model", calibration=mine, shots=2).fit(rows, Y)
    content = pickle.dumps(clf)
    assert content.count(b"secret") == 2 and b"private" not in content
    assert_same(answers(pickle.loads(content), X), answers(clf, X))


def test_a_method_that_cannot_be_saved_safely_is_refused_and_still_predicts():
    def names_texts(evidence):
        bias = evidence.score(X).mean(axis=0)
        return lambda scores: softmax(scores - bias, axis=1)

    def scores_late(evidence):
        return lambda scores: softmax(scores - evidence.score(["Lorem ipsum."]), axis=1)

    def unseeded(evidence):
        return lambda scores: np.random.dirichlet([1, 1], len(scores))

    causes = {names_texts: "not in the prompt", scores_late: "Do all scoring", unseeded: "seeded"}
    for method, cause in causes.items():
        clf = FewShotClassifier("model", calibration=method, shots=2).fit(X, Y)
        with pytest.raises(CalibkitError, match=cause):
            pickle.dumps(clf)
        assert len(clf.predict(X)) == len(X)


@pytest.mark.parametrize(
    "holder",
    [
        str,
        lambda text: {text: 1},
        lambda text: np.array(["x", text]),
        lambda text: pd.DataFrame({"text": ["x", text]}),
        lambda text: pd.Series([text], dtype="category"),
        str.encode,
    ],
)
@pytest.mark.parametrize("text", ["ill", "Zoë, 41", "the last of many texts"])
def test_no_text_is_saved_with_a_method_however_short_or_rare_it_is(holder, text, monkeypatch):
    monkeypatch.setattr(evidence, "MOST_UNLABELED", 3)
    held = holder(text)

    def mine(evidence):
        return lambda scores: softmax(scores + 0 * len(held), axis=1)

    clf = FewShotClassifier("model", calibration=mine).fit(X[:2], Y[:2], unlabeled=[*X, text])
    with pytest.raises(CalibkitError, match=f"not in the prompt, such as {text!r}"):
        pickle.dumps(clf)


def test_a_text_that_is_also_a_name_in_the_method_does_not_stop_it_being_saved():
    def mine(evidence):
        bias = evidence.content_free.mean(axis=0)
        return lambda scores: softmax(scores - bias + 0 * evidence.content_free[0], axis=1)

    texts = ["mean", "scores", "bias", "softmax", "N/A", "Positive", "b", "C", "f8", ""]
    clf = FewShotClassifier("model", calibration=mine).fit(X[:2], Y[:2], unlabeled=texts)
    assert_same(answers(pickle.loads(pickle.dumps(clf)), X), answers(clf, X))
