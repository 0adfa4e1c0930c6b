"""The notebooks' exercises: their solutions pass, and their mistakes get fitting hints."""

import re
from functools import partial
from types import SimpleNamespace

import nbformat
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import softmax

from calibkit.lessons import exercises, notebook
from calibkit.lessons.exercises.keys import EXERCISES
from scripts.refresh_notebooks import NOTEBOOKS
from tests.gpu import NetworkOnGpu, WithGpu
from tests.parts import notebook_cells

NUMBERS = [f"{number:02}" for number in range(1, 11)]


def with_gradient(values):
    return torch.tensor(values, requires_grad=True)


@pytest.fixture
def said(capsys):
    def check(*arguments):
        capsys.readouterr()
        exercises.check(*arguments)
        return capsys.readouterr().out

    return check


@pytest.mark.parametrize("number", NUMBERS)
def test_each_solution_passes_by_itself_and_each_slip_gets_a_hint(number, said, monkeypatch):
    monkeypatch.setattr(notebook, "tidy_output", lambda **options: None)  # it changes the session
    prepared, functions, calls = {}, 0, []
    exec("\n".join(notebook_cells(number, "for-exercises")), prepared)
    blanks, solutions = notebook_cells(number, "exercise"), notebook_cells(number, "solution")
    assert len(blanks) == 3
    for blank, solution in zip(blanks, solutions, strict=True):
        names = prepared | {"record": lambda *arguments: calls.append(arguments)}
        code, call = re.search(r"(?s)```python\n(.*?)```", solution)[1], blank.splitlines()[-1]
        exec(blank.replace("exercises.check", "record"), names)
        assert "in place of the dots" in said(*calls[-1])
        exec(code + call.replace("exercises.check", "record"), names)
        name, _, *data = calls[-1]
        assert said(*calls[-1]).startswith("That is right."), name
        exercise = EXERCISES[name]
        functions += bool(exercise.cases)
        for hint, slip in exercise.slips.items():
            answer = partial(slip, *data) if exercise.cases else slip(*data)
            assert hint in said(name, min(answer) if isinstance(answer, set) else answer, *data)
    assert functions


def test_every_key_belongs_to_one_exercise():
    blanks = [blank for number in NUMBERS for blank in notebook_cells(number, "exercise")]
    assert sorted(re.search(r'check\("(\w+)"', blank)[1] for blank in blanks) == sorted(EXERCISES)


@pytest.mark.parametrize(
    "answer",
    [
        [0.33, 0.67],
        [0.33, 0.66],
        (1 / 3, 2 / 3),
        [33, 67],
        ["33%", "67 %"],
        pd.Series([33.3, 66.7]),
    ],
)
def test_numbers_may_be_rounded_or_in_percent(said, answer):
    assert said("by_hand", answer) == "That is right.\n"


@pytest.mark.parametrize("answer", [" Boston", "Boston", "boston "])
def test_a_token_needs_neither_its_space_nor_its_case(said, answer):
    tokens = pd.DataFrame({"p": [0.6, 0.4], "p_cf": [0.9, 0.1]}, [" New", " Boston"])
    assert said("dividing_token", answer, tokens) == "That is right.\n"


@pytest.mark.parametrize(
    "name, answer, hint",
    [
        ("by_hand", [0.8, 1.6], "These sum to 2.40"),
        ("by_hand", [0.4, 0.6], "Divide each probability"),
        ("by_hand", 0.33, "in the shape (2,)"),
        ("by_hand", "no idea", "in the shape (2,)"),
        ("by_hand", None, "in the shape (2,)"),
        ("by_hand", [0.34, 0.66], "Divide each probability"),
        ("with_known_mix", lambda p, p_cf, mix: p / p_cf, "One row sums to 2.19"),
        ("with_known_mix", lambda p, p_cf, mix: p.T / p_cf, "raised ValueError"),
        ("with_known_mix", lambda p, p_cf, mix: None, "Add a `return`"),
        ("with_known_mix", np.ones(2), "without calling it"),
        ("from_logits", lambda logits, ids: softmax(logits)[ids], "These sum to 0.32"),
        ("from_logits", lambda logits, ids: with_gradient(logits)[ids], "and gave [2.0, 1.0]"),
    ],
)
def test_other_mistakes_are_described(said, name, answer, hint):
    assert hint in said(name, answer)


@pytest.mark.parametrize("form", [lambda tensor: tensor, list], ids=["a tensor", "a list of them"])
def test_an_answer_may_require_a_gradient(said, form):
    def answer(logits, ids):
        return form(with_gradient(logits)[ids].softmax(dim=0))

    assert said("from_logits", answer).startswith("That is right.")


def test_a_share_is_not_taken_for_a_percentage_of_nearly_zero(said):
    scores = np.zeros((3, 2))  # so no row is at B
    assert [said("batch_at_b", one, scores)[:3] for one in (0, "0%", 0.25)] == ["Tha", "Tha", "Not"]


def test_a_function_that_changes_its_arguments_does_not_change_the_cases(said):
    def in_place(p, p_cf, mix):
        p *= mix / p_cf
        p /= p.sum(axis=1, keepdims=True)
        return p

    assert said("with_known_mix", in_place) == said("with_known_mix", in_place)
    assert said("with_known_mix", in_place).startswith("That is right.")


def solution_of(number, name):
    solutions = "".join(notebook_cells(number, "solution"))
    return re.search(rf"(?s)```python\n(def {name}.*?)```", solutions)[1]


@pytest.mark.parametrize(
    "number, name", [("02", "score_labels"), ("03", "measure_bias"), ("04", "calibrated")]
)
def test_a_solution_is_right_with_the_model_on_a_gpu(said, smol, number, name):
    on_gpu = SimpleNamespace(network=NetworkOnGpu(smol.network), tokenizer=smol.tokenizer)
    names = {"np": np, "torch": torch, "model": on_gpu, **vars(on_gpu)}
    exec("\n".join([*notebook_cells(number, "classifier"), solution_of(number, name)]), names)
    with WithGpu():
        assert said(name, names[name], smol).startswith("That is right.")


def test_the_hint_and_the_first_notebooks_function_work_with_the_model_on_a_gpu(tiny):
    first, second = (path.read_text("utf-8") for path in NOTEBOOKS[:2])
    (cell,) = (one.source for one in nbformat.reads(first, 4).cells if "@torch" in one.source)
    names = {"torch": torch, "network": NetworkOnGpu(tiny.network), "tokens": [5, 6], "ids": [5, 6]}
    with WithGpu():
        exec(cell[cell.index("@torch") :], names)
        hinted = eval(re.search(r"`(network\(.*?)`", second)[1], names)
    expected = tiny.network(torch.tensor([[5, 6]])).logits[0]
    torch.testing.assert_close(hinted.cpu(), expected)
    torch.testing.assert_close(names["probabilities"].cpu(), expected[-1].softmax(dim=0))


def test_no_case_turns_on_how_a_tie_is_broken(said):
    def last_of_the_best(right, count):
        return right[np.argsort(right[:, :count].mean(axis=1), kind="stable")[-1], count:].mean()

    assert said("winner_on_the_rest", last_of_the_best).startswith("That is right.")
    cells = pd.DataFrame({"task": ["rte", "cb", "trec"], "difference": [0, 0, 0.1], "mean": 0.5})
    verdicts = [said("worst_cell", task, cells)[:3] for task in cells["task"]]
    assert verdicts == ["Tha", "Tha", "Not"]


def test_log_odds_are_never_taken_for_a_percentage(said):
    def halfway(x, positive, scale):
        return scale * (x[positive].mean() + x[~positive].mean()) / 2

    runs = pd.DataFrame(
        {"pattern": ["PPNN", "NNPP"], "constant": [-1, 0.5], "positive examples": 2}
    )
    for scale, verdict in ((1, "That is right."), (100, "Not yet.")):
        assert said("halfway", partial(halfway, scale=scale)).startswith(verdict)
        assert said("balanced_gap", scale * 1.5, runs).startswith(verdict)
