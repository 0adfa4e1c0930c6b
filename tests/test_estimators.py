import copy
import warnings
from collections import Counter

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp, softmax
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import VotingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from calibkit import (
    CalibkitError,
    CalibkitWarning,
    FewShotClassifier,
    FewShotGenerator,
    load_task,
)
from calibkit.models.local import hub
from calibkit.scoring import Scorer
from tests.parts import save_tiny

TEXTS = ["Dull.", "Fun.", "A mess.", "Lovely.", "Too long.", "A joy."]
Y = ["bad", "good"] * 3
TEMPLATE = "{text} It is {label}"


def test_probabilities_are_the_papers_formula_on_plain_passes(tiny, oracle):
    labels = {"up": ["good", "fine"], "down": "bad"}
    clf = FewShotClassifier(tiny, template=TEMPLATE, labels=labels).fit(
        ["Fun.", "Dull."], ["up", "down"]
    )

    def p(*texts):
        contexts = [f"Fun. It is good\n\nDull. It is bad\n\n{text} It is" for text in texts]
        words = np.exp(oracle.log_probs(contexts, [" bad", " good", " fine"]))
        return np.c_[words[:, 0], words[:, 1:].sum(axis=1)]

    p_cf = p("N/A", "", "[MASK]").mean(axis=0)
    q = p(*TEXTS) / p_cf
    assert list(clf.classes_) == ["down", "up"]
    np.testing.assert_allclose(clf.content_free_proba_, p_cf / p_cf.sum(), atol=1e-4)
    np.testing.assert_allclose(
        clf.predict_proba(TEXTS), q / q.sum(axis=1, keepdims=True), atol=1e-4
    )
    clf.set_params(content_free=["Lovely."]).fit([], [])
    np.testing.assert_allclose(clf.predict_proba(["Lovely."]), [[0.5, 0.5]], atol=1e-4)


@pytest.mark.parametrize(
    "container", [list, np.array, lambda v: pd.Series(v, index=range(9, 3, -1))]
)
@pytest.mark.parametrize("classes", [("a", "b"), (3, 10), (False, True)])
def test_any_container_and_kind_of_label_gives_the_same(tiny, container, classes):
    expected = FewShotClassifier(tiny).fit(TEXTS, Y).predict(TEXTS)
    clf = FewShotClassifier(tiny, labels=dict(zip(classes, ["bad", "good"], strict=True)))
    predicted = clf.fit(container(TEXTS), container(classes * 3)).predict(container(TEXTS)).tolist()
    assert predicted == [classes[int(word == "good")] for word in expected]
    assert type(predicted[0]) is type(classes[0])


def test_a_dataframe_supplies_several_fields(tiny):
    rows = pd.DataFrame({"b": ["x", "y"], "unused": [None, 1], "a": ["p", "q"]})
    clf = FewShotClassifier(tiny, template="{a}, so {b}? {label}").fit(rows, [True, False])
    assert clf.prompt_.render({"a": "r", "b": "z"}) == "p, so x? True\n\nq, so y? False\n\nr, so z?"
    assert clf.predict_proba(rows).shape == (2, 2)


def test_scikit_learns_tools_neither_load_nor_copy_the_model_again(tiny, tmp_path, monkeypatch):
    assert clone(FewShotClassifier(tiny)).model is tiny
    loads, read = [], hub.read_model
    monkeypatch.setattr(hub, "read_model", lambda *args: loads.append(args) or read(*args))
    tiny_folder = save_tiny(tmp_path)
    grid = {"calibration": ["none", "contextual"], "shots": [0, 2]}
    search = GridSearchCV(FewShotClassifier(tiny_folder), grid, cv=3, error_score="raise").fit(
        TEXTS, Y
    )
    assert len(loads) == 1
    scores = cross_val_score(FewShotClassifier(tiny, **search.best_params_), TEXTS, Y, cv=3)
    assert scores.mean() == search.best_score_ and len(loads) == 1


@pytest.mark.parametrize("labels", [["bad", "good"], {"good": ["fun", "fine"], "bad": "dull"}])
def test_tools_that_recode_y_still_prompt_with_the_users_words(tiny, labels):
    clf, halves = (
        FewShotClassifier(tiny, labels=labels),
        [([0, 1, 2], [3, 4, 5]), ([3, 4, 5], [0, 1, 2])],
    )
    expected = clone(clf).fit(TEXTS[:3], Y[:3]).predict_proba(TEXTS[3:])
    crossed = cross_val_predict(clf, TEXTS, Y, cv=halves, method="predict_proba")
    voting = VotingClassifier([("one", clf)], voting="soft").fit(TEXTS[:3], Y[:3])
    np.testing.assert_allclose(
        [crossed[3:], voting.predict_proba(TEXTS[3:])], [expected] * 2, atol=1e-4
    )
    assert list(voting.predict(TEXTS[3:])) == list(np.array(Y)[expected.argmax(axis=1)])
    scaled = CalibratedClassifierCV(clf, cv=3, ensemble=False).fit(TEXTS, Y)
    assert scaled.calibrated_classifiers_[0].estimator.prompt_ == clone(clf).fit(TEXTS, Y).prompt_


def test_numbers_are_label_words_only_if_the_labels_name_them(tiny):
    with pytest.raises(CalibkitError, match="Give the words as `labels`"):
        cross_val_predict(FewShotClassifier(tiny), TEXTS, Y, cv=2, method="predict_proba")
    named = FewShotClassifier(tiny, labels=[0, 1]).fit(TEXTS[:2], [0, 1])
    assert named.prompt_.preamble.endswith("Fun.\nLabel: 1\n\n")


def test_numbered_y_follows_a_sorted_list_or_a_dictionary(tiny):
    for labels in (["Awful", "Great"], {0: "Terrible", 1: "Great"}):
        fitted = FewShotClassifier(tiny, labels=labels).fit(TEXTS[:2], [0, 1])
        assert fitted.prompt_.preamble.endswith("Fun.\nLabel: Great\n\n")


@pytest.mark.parametrize("other", ["Good", " good ", "ｇｏｏｄ"])  # noqa: RUF001
@pytest.mark.parametrize("labels", [None, ["bad", "good"]])
def test_other_spellings_of_a_label_are_one_class(tiny, other, labels):
    sloppy, clean = [*Y[:-1], other], FewShotClassifier(tiny).fit(TEXTS, Y)
    fitted = FewShotClassifier(tiny, labels=labels).fit(TEXTS, sloppy)
    assert fitted.prompt_.preamble == clean.prompt_.preamble and list(fitted.classes_) == Y[:2]
    assert fitted.score(TEXTS, [label.upper() for label in Y]) == clean.score(TEXTS, Y) > 0


def test_a_copy_can_be_fitted_and_a_prompt_hashed(tiny):
    fitted = FewShotClassifier(tiny).fit(TEXTS, Y)
    twin = copy.copy(fitted).fit(TEXTS, Y)
    assert twin.calibration == "contextual" and len({fitted.prompt_, twin.prompt_}) == 1


def test_a_dataframe_of_one_column_is_the_text_whatever_its_name(tiny):
    table, plain = pd.DataFrame({"review": TEXTS}), FewShotClassifier(tiny).fit(TEXTS, Y)
    found = FewShotClassifier(tiny).fit(table, pd.DataFrame({"mood": Y})).predict_proba(table)
    np.testing.assert_allclose(found, plain.predict_proba(TEXTS), atol=1e-4)


def test_in_a_search_the_rows_beyond_shots_are_the_unlabelled_texts(tiny):
    texts, y = [f"film {n}" for n in range(40)], Y[:2] * 20
    grid = {"calibration": ["batch", "neighbors"]}
    GridSearchCV(FewShotClassifier(tiny, shots=2), grid, cv=2, error_score="raise").fit(texts, y)
    clf = FewShotClassifier(tiny, shots=2, calibration="batch").fit(texts, y)
    rest = [text for text in texts if text not in dict(clf.prompt_.examples)]
    assert np.diff(clf.predict_log_proba(rest)).mean() == pytest.approx(0, abs=1e-4)


def test_a_pipeline_with_a_custom_method_survives_joblib(tiny, tmp_path):
    def only_first(evidence):
        return lambda scores: softmax(scores - evidence.content_free[0], axis=1)

    lower = FunctionTransformer(np.char.lower)
    pipeline = make_pipeline(lower, FewShotClassifier(tiny, calibration=only_first)).fit(TEXTS, Y)
    joblib.dump(pipeline, tmp_path / "fitted.joblib")
    again = joblib.load(tmp_path / "fitted.joblib")
    assert (tmp_path / "fitted.joblib").stat().st_size < 50_000
    np.testing.assert_allclose(
        np.exp(again.predict_log_proba(TEXTS)), pipeline.predict_proba(TEXTS), atol=1e-4
    )


def test_shots_draws_a_balanced_seeded_set(tiny):
    texts, y = [f"t{n}" for n in range(30)], ["a"] * 24 + ["b", "c"] * 3

    def drawn(seed):
        return FewShotClassifier(tiny, shots=6, random_state=seed).fit(texts, y).prompt_.examples

    assert Counter(label for _, label in drawn(0)) == {"a": 2, "b": 2, "c": 2}
    assert drawn(0) == drawn(0) != drawn(1)


def test_the_longer_of_two_labels_can_win(smol):
    clf = FewShotClassifier(smol, labels=["good", "good enough"], calibration="none")
    for label in clf.labels:
        assert clf.fit(["A", "B", "C"], [label] * 3).predict(["D"]).tolist() == [label]


def test_label_words_that_the_model_would_not_say_give_a_warning(smol):
    clf = FewShotClassifier(
        smol, template="The capital of {text} is {label}", labels=["yak", "emu"]
    )
    with pytest.warns(CalibkitWarning, match="hold only .* would rather say .*' Paris'"):
        clf.fit([], []).predict(["France"])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        clf.set_params(labels=["Paris", "Rome"]).fit([], []).predict(["France"])


def test_a_long_text_is_shortened_with_its_cue_kept_and_its_row_named(tiny, oracle):
    clf = FewShotClassifier(
        tiny, template="{text} Review: {label}", labels=["bad", "good"], calibration="none"
    )
    with pytest.warns(CalibkitWarning, match=r"Shortened .* rows 1 \("):
        proba = clf.fit([], []).predict_proba(["Short.", " good" * 2000])
    (context,), _ = Scorer(tiny, clf.prompt_).contexts([" good" * 2000])
    assert context.startswith(" good" * 490) and context.endswith(" Review:")
    np.testing.assert_allclose(
        proba[1], softmax(oracle.log_probs([context], [" bad", " good"])[0]), atol=1e-4
    )


@pytest.mark.parametrize(
    "options, X, y, message",
    [
        ({}, ["a", None], Y[:2], "Row 1 .* has None"),
        ({"shots": 0}, pd.Series(["a", np.nan]), Y[:2], "Row 1 .* has nan"),
        ({}, TEXTS[:2], ["bad", None], "Row 1 .* has the label None"),
        ({}, TEXTS, Y[:2], "6 texts but 2 labels"),
        ({}, "ab", Y[:2], "not a str"),
        ({}, [], [], "Name them all with `labels`"),
        ({}, TEXTS[:2], ["a", 1], "mix types"),
        ({"labels": ["bad", "fine"]}, TEXTS, Y, "label 'good', which is not among"),
        ({"calibration": "contextal"}, TEXTS, Y, "Did you mean 'contextual'"),
        ({"shots": 7}, TEXTS, Y, "given 6 rows"),
        ({"content_free": []}, TEXTS, Y, "one or more strings"),
        (
            {},
            [" good" * 240] * 2,
            Y[:2],
            r"no room: it takes \d+ tokens and a typical input \d+.*shots=",
        ),
        ({}, TEXTS[:2], pd.DataFrame({"a": Y[:2], "b": Y[:2]}), "each example has one label"),
        ({"labels": ["a", "b", "c"]}, TEXTS[:2], [0, 1], "label 0, which is not among"),
        ({"labels": ["Terrible", "Great"]}, TEXTS[:2], [0, 1], "{0: 'Terrible', 1: 'Great'}"),
        ({"labels": {1: "a", 2: "b", 3: "c"}}, TEXTS[:2], [1, 2], "example of every class"),
        ({}, TEXTS[:2], [1, 2], "Give the words as `labels`"),
    ],
)
def test_a_mistake_in_fit_is_named(tiny, options, X, y, message):
    with pytest.raises(CalibkitError, match=message):
        FewShotClassifier(tiny, **options).fit(X, y)


def test_a_mistake_in_predict_is_named(tiny):
    with pytest.raises(NotFittedError, match="Call fit first"):
        FewShotClassifier(tiny).predict(TEXTS)
    with pytest.raises(CalibkitError, match=r"Row 1 .* has nan"):
        FewShotClassifier(tiny).fit(TEXTS, Y).predict(["a", float("nan")])


def test_uncalibrated_answers_are_transformers_greedy_text(tiny, oracle):
    generator = clone(FewShotGenerator(tiny, calibration="none")).fit(TEXTS[:2], ["one", "two"])
    texts = list(load_task("sample_slots").test["text"])
    contexts = [generator.prompt_.render(text) for text in texts]
    expected = [oracle.line(c, oracle.greedy(oracle.encode(c), 5)).strip() for c in contexts]
    assert generator.predict(texts).tolist() == expected


def test_calibrated_answers_change_only_the_first_tokens_choice(tiny, oracle):
    generator = FewShotGenerator(tiny, top_k=20).fit(TEXTS[:2], ["one", "two"])
    render, expected, changed = generator.prompt_.render, [], 0
    p_cf = np.min(
        [oracle.rows(oracle.encode(render(t)))[-1] for t in ("N/A", "", "[MASK]")], axis=0
    )
    for text in TEXTS:
        ids = oracle.encode(render(text))
        p = oracle.rows(ids)[-1]
        top = np.argsort(-p)[:20]
        first = top[np.argmax(np.exp(p[top] - logsumexp(p[top])) - softmax(p_cf[top]))]
        changed += first != top[0]
        expected.append(oracle.line(render(text), oracle.greedy([*ids, int(first)], 4)).strip())
    assert changed and generator.predict(TEXTS).tolist() == expected


@pytest.mark.parametrize(
    "token, answer", [("\n", ""), ("<|endoftext|>", ""), (" good", "good good good good good")]
)
def test_an_empty_or_endless_answer_is_wrong_and_not_skipped(tmp_path, oracle, token, answer):
    def always_say_it(network):
        network.transformer.ln_f.weight.zero_()
        network.transformer.ln_f.bias.fill_(1)
        network.lm_head.weight[oracle.tokenizer.encode(token)[0]] = 1

    generator = FewShotGenerator(save_tiny(tmp_path, change=always_say_it), calibration="none").fit(
        [], []
    )
    assert generator.predict(["a", "b"]).tolist() == [answer] * 2
    assert generator.score(["a", "b"], ["good", ""]) == 0


@pytest.mark.parametrize("end", ["{label}.", '"{label}"', "{label}. That is where {text} is."])
def test_what_the_template_has_after_an_answer_is_cut_off(smol, end):
    generator = FewShotGenerator(smol, template="The city of {text} is " + end, calibration="none")
    sights = ["the Gateway Arch", "Forest Park", "Busch Stadium"]
    assert generator.fit(sights, ["St. Louis"] * 3).predict(sights[:1]).tolist() == ["St. Louis"]


def test_the_default_length_leaves_room_for_the_longest_example_and_a_stated_one_is_kept(smol):
    long = "The Lord of the Rings: The Return of the King"
    generator = FewShotGenerator(smol, calibration="none").fit(["A", "B", "A"], [long, "Up", long])
    assert generator.predict(["A"]).tolist() == [long]
    generator.set_params(max_tokens=5).fit(["A", "B", "A"], [long, "Up", long])
    assert generator.predict(["A"]).tolist() == ["The Lord of the Rings"]


def test_a_model_that_cannot_generate_is_refused_before_any_work(tiny):
    class OnlyScores:
        name, window, settings = "scores-only", 512, tiny.settings
        log_probs, count_tokens = staticmethod(tiny.log_probs), staticmethod(tiny.count_tokens)

    assert len(FewShotClassifier(OnlyScores()).fit(TEXTS, Y).predict(TEXTS)) == 6
    with pytest.raises(CalibkitError, match="whole vocabulary, which scores-only does not offer"):
        FewShotGenerator(OnlyScores()).fit(TEXTS, Y)
