"""Notebook 09's functions, against lm-evaluation-harness, the recordings and hand calculations."""

import json
import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from calibkit import CalibkitError, load_results, read_table
from calibkit.files import data_path
from calibkit.lessons.notebook import as_questions
from scripts import multiple_choice as script
from tests.parts import ROOT, notebook_cells

HARNESS = data_path("harness", "samples.jsonl")


@pytest.fixture(scope="module")
def lesson(smol):
    (imports,), names = notebook_cells("09", "setup"), {"model": smol}
    exec("\n".join([imports.replace("tidy_output()", ""), *notebook_cells("09", "method")]), names)
    return SimpleNamespace(**names)


def recorded(name):
    return json.loads(data_path("results", name, "choices.json").read_text())


def test_the_rules_for_an_options_text_are_those_of_lm_evaluation_harness(lesson):
    log = pd.read_json(HARNESS, lines=True)
    table = read_table(data_path("samples", "choices.csv"))
    assert list(log["doc"]) == table.to_dict("records")
    found = lesson.score_texts(as_questions(table))
    theirs = np.array([[float(score) for score, _ in row] for row in log["filtered_resps"]])
    np.testing.assert_allclose(np.c_[found["scores"], found["no_context"]], theirs, atol=1e-3)
    marks = lesson.text_marks(found)
    names = {"none": "acc", "per character": "acc_norm", "minus no text": "acc_mutual_info"}
    for rule, metric in names.items():
        assert list(marks[rule]) == list(log[metric]), rule
    assert len({tuple(log[metric]) for metric in names.values()}) == 3  # the rows tell them apart


def test_another_tools_file_is_not_taken_for_damaged_results():
    with pytest.raises(CalibkitError, match=r"not a calibkit results file.*calibrate") as caught:
        load_results(HARNESS)
    assert "delete" not in str(caught.value).lower()


@pytest.mark.parametrize("part", ["texts", "letters", "pairs", "llmbar"])
def test_the_notebooks_functions_give_the_recorded_scores(lesson, mirror, part):
    found = recorded("smollm2-135m")[part]
    rows = {
        one.row: one for one in (script.llmbar if part == "llmbar" else script.commonsense_qa)()
    }
    some = [rows[row] for row in found["rows"][1:4]]
    table = pd.DataFrame(map(script.as_pair, some) if part == "pairs" else some)
    table = table.rename(columns={"text": "question"})
    prompt = lesson.letter_prompt if part == "letters" else lesson.judge_prompt
    ours = lesson.score_texts(table) if part == "texts" else lesson.score_letters(table, prompt)
    for name, values in ours.items():
        whole = name == "content_free" and part != "texts"
        np.testing.assert_allclose(values, found[name] if whole else found[name][1:4], atol=2e-3)


def test_both_models_have_the_same_rows_and_none_of_them_chose_a_prompt(mirror):
    small, large = recorded("smollm2-135m"), recorded("smollm2-1.7b-instruct")
    tuning = {one.row for one in script.commonsense_qa()[-script.TUNING :]}
    for part, count in {"texts": 300, "letters": 300, "pairs": 200, "llmbar": 100}.items():
        assert small[part]["rows"] == large[part]["rows"] and len(set(small[part]["rows"])) == count
        assert part == "llmbar" or not tuning & set(small[part]["rows"])


def test_each_method_removes_the_bias_that_it_is_meant_to(lesson):
    """A model that knows every answer, but likes A more than it likes the truth."""
    right, bias = np.arange(40) % 4, np.array([3.0, 0, 1, 0])
    places = (right[:, None] + np.arange(4)) % 4
    found = {"scores": np.eye(4)[places] * 2 + bias, "content_free": bias, "right": right}
    answers = lesson.answers(found)
    assert answers.pop("none")[:, [0, 1, 3]].max() == 0
    for name, picked in answers.items():
        assert (picked == np.arange(4)).all(), name
    rules = lesson.letter_rules(found)
    for name in ("N/A", "batch", "PriDe", "all rotations"):
        np.testing.assert_allclose(softmax(rules[name], axis=2), softmax(np.eye(4)[places] * 2, 2))


def test_only_rotations_remove_a_bias_that_differs_by_question(lesson):
    right, leans = np.arange(40) % 2, np.repeat([4.0, -4.0], 20)[:, None, None] * [1, 0]
    scores = np.eye(2)[(right[:, None] + np.arange(2)) % 2] + leans
    marks = lesson.letter_marks({"scores": scores, "content_free": np.zeros(2), "right": right})
    assert marks.mean().tolist()[:3] == [0.5] * 3 and marks["all rotations"].mean() == 1


def test_an_interval_is_paired_and_needs_enough_rows(lesson):
    marks = pd.DataFrame({"none": [0.0, 0, 1, 1], "same": [0.0, 0, 1, 1], "more": [1.0, 0, 1, 1]})
    table = lesson.compare({"many": pd.concat([marks] * 25), "few": marks})
    assert table.loc["many"].to_numpy().tolist() == [
        ["50.0%", "", ""],
        ["50.0%", "+0.0", "+0.0 to +0.0"],
        ["75.0%", "+25.0", "+16.5 to +33.5"],  # 1.96 * (0.25 * 0.75 / 99) ** 0.5 is 0.085
    ]
    assert table.loc["few"].loc["more"].tolist() == ["75.0%", "+25.0", ""]


def test_a_label_that_an_api_leaves_out_never_decides_an_answer_unseen(lesson):
    random, labels, outcomes = np.random.RandomState(0), [*"ABC"], []
    for p, p_cf in random.dirichlet([1, 1, 1, 0.3, 0.3], (300, 2)):
        tops = [
            [{"token": "ABCxy"[n], "logprob": np.log(row[n])} for n in np.argsort(-row)[:3]]
            for row in (p, p_cf)
        ]
        outcomes.append(lesson.api_answer(*tops, labels))
        assert outcomes[-1] in ("undecided", labels[(p / p_cf)[:3].argmax()])
    assert 50 < outcomes.count("undecided") < 250


def test_a_readers_table_may_be_untidy():
    table = pd.DataFrame({"Answer ": ["b"], "B": [4], "a": ["None"], "Question": ["2 + 2? "]})
    assert as_questions(table).to_numpy().tolist() == [["2 + 2?", ["None", "4"], 1]]


@pytest.mark.parametrize(
    "change, message",
    [
        ({"D": ["x", "y"]}, "just the columns question, A, B"),
        ({"Option C": ["x", "y"]}, "just the columns .* OPTION C"),
        ({"answer": ["A", "C"]}, "Row 2 has .* not one of A, B"),
        ({"B": [None, "y"]}, "Row 1 has an empty cell"),
    ],
)
def test_a_mistake_in_a_readers_table_is_named(change, message):
    table = {"question": ["One?", "Two?"], "A": ["a", "b"], "B": ["c", "d"], "answer": ["A", "B"]}
    with pytest.raises(CalibkitError, match=message):
        as_questions(pd.DataFrame(table | change))


def test_the_readmes_line_has_the_recorded_accuracies(lesson):
    def means(name, part, marks):
        return marks({key: np.array(one) for key, one in recorded(name)[part].items()}).mean()

    texts = means("smollm2-135m", "texts", lesson.text_marks)
    letters, judge = (
        means("smollm2-1.7b-instruct", part, lesson.letter_marks) for part in ("letters", "pairs")
    )
    shares = [texts["none"], texts["minus N/A"], judge["none"], judge["N/A"], letters["none"]]
    shares += [letters["all rotations"], judge["all rotations"]]
    line = re.search(r"\[In multiple choice\].*", (ROOT / "README.md").read_text("utf-8"))[0]
    assert re.findall(r"\d+%", line) == [f"{share:.0%}" for share in shares]
