"""A user's own task gives what a clean one gives, or is refused."""

from dataclasses import replace

import pandas as pd
import pytest

from calibkit import CalibkitError, load_task, make_task, sweep
from calibkit.tasks import PAPER_TASKS, task_names

LONG = "The Lord of the Rings: The Return of the King"


def task_file(folder, rows, top="", below=""):
    (folder / "rows.csv").write_text(rows)
    top = top if "template" in top else f'template = "{{text}}: {{label}}"\n{top}'
    files = '[files]\ntrain = "rows.csv"\ntest = "rows.csv"'
    (folder / "mine.toml").write_text(f"{top}\n{files}\n{below}")
    return folder / "mine.toml"


def test_spaces_around_an_answer_and_a_text_that_spills_read_as_clean(tmp_path):
    rows = "label,text,\n Oslo ,Cold, but fair\nRome,Old,\nLima ,Grey,\n"
    train = load_task(task_file(tmp_path, rows)).train
    assert list(train["label"]) == ["Oslo", "Rome", "Lima"]
    assert list(train["text"]) == ["Cold, but fair", "Old", "Grey"]


def test_a_tasks_long_answers_and_its_closing_full_stop_do_not_count_against_it(smol, tmp_path):
    rows = "text,label\n" + "".join(f"{letter},{LONG}\n" for letter in "ABCD")
    for more, accuracy in (("", 1), ("max_tokens = 5", 0)):
        path = task_file(tmp_path, rows, f'template = "{{text}}: {{label}}."\n{more}')
        task = load_task(path)
        task = replace(task, train=task.train.assign(text=[*"EFGH"]))
        results = sweep(task, model=smol, shots=3, seeds=0, calibration="none")
        assert results["accuracy"].item() == accuracy


@pytest.mark.parametrize("other", ["Café", "cafe\u0301", " café"])
def test_other_spellings_of_a_label_are_one_class(other):
    train = pd.DataFrame({"text": [*"abc"], "label": ["café", "bar", "café"]})
    task = make_task(train, pd.DataFrame({"text": ["d"], "label": [other]}))
    assert task.classes == ["bar", "café"] and list(task.test["label"]) == ["café"]


def words_of_format(folder, labels):
    top, below = 'labels = ["bad", "good"]', f"[formats.other]\nlabels = {labels}"
    task = load_task(task_file(folder, "text,label\nDull,bad\nFun,good\n", top, below))
    return [*task.prompt(format="other").words.items()]


def test_a_format_that_lists_the_labels_in_another_order_keeps_their_words(tmp_path):
    for labels in ('["Good", "Bad"]', '{ good = "Good", bad = "Bad" }'):
        assert words_of_format(tmp_path, labels) == [("bad", ("Bad",)), ("good", ("Good",))]
    with pytest.raises(CalibkitError, match="in another class's place"):
        words_of_format(tmp_path, '["good", "poor"]')


@pytest.mark.parametrize("version, newer", [('"1"', False), ("0", False), ("2", True)])
def test_only_a_newer_version_is_told_to_upgrade(tmp_path, version, newer):
    with pytest.raises(CalibkitError, match="format_version") as caught:
        load_task(task_file(tmp_path, "text,label\nA,b\n", f"format_version = {version}"))
    assert ("Upgrade" in str(caught.value)) == newer


FILMS = pd.DataFrame({"text": [f"film {n}" for n in range(40)], "label": ["a", "b"] * 20})


@pytest.mark.parametrize("design", [{}, {"balanced": True}, {"patterns": "ABBA"}, {"orders": 2}])
def test_no_example_has_a_test_rows_text(tiny, design):
    task = make_task(FILMS, FILMS[10:].assign(text=" " + FILMS["text"].str.upper()))
    runs = sweep(task, model=tiny, seeds=range(8), test_size=2, calibration="none", **design)
    shown = [run["examples"][0]["rows"] for run in runs["record"]]
    assert {row for rows in shown for row in rows} <= set(range(10))
    assert {len(set(rows)) for rows in shown} == {4}


@pytest.mark.parametrize("design", [{"shots": 1}, {"balanced": True}, {"patterns": "AB"}])
def test_one_table_as_both_parts_is_refused_unless_no_example_is_shown(tiny, design):
    task = make_task(FILMS, FILMS)
    with pytest.raises(CalibkitError, match=r"40 have the text of a test row.*Split your rows"):
        sweep(task, model=tiny, **design)
    assert sweep(task, model=tiny, shots=0, test_size=2)["fitted"].all()


@pytest.mark.parametrize("balanced", [False, True])
def test_a_draw_that_showed_no_test_row_stays_as_it_was(balanced):
    task = make_task(FILMS, FILMS[36:])
    papers, kept = replace(task, from_paper=True), 0
    for seed in range(20):
        before = papers.draw(4, seed, balanced=balanced)
        assert (task.draw(4, seed, balanced=balanced) == before) == (max(before) < 36)
        kept += max(before) < 36
    assert 0 < kept < 20


def test_the_papers_tasks_keep_rows_that_are_in_both_parts_and_the_samples_have_none(mirror):
    trec = load_task("trec")
    assert len(replace(trec, from_paper=False).showable) < len(trec.showable) == len(trec.train)
    for name in set(task_names()) - set(PAPER_TASKS):
        task = load_task(name)
        assert len(task.showable) == len(task.train), name
