"""A user's own task gives what a clean one gives, or is refused."""

import pandas as pd
import pytest

from calibkit import CalibkitError, load_task, make_task, sweep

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
        results = sweep(path, model=smol, shots=3, seeds=0, calibration="none")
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
