import hashlib
import json
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from calibkit import CalibkitError, load_task, make_task, sweep, tasks
from calibkit.calibration import content_free_proba
from calibkit.tasks.download import fetch
from tests.parts import ROOT, serving

REFERENCE = json.loads((ROOT / "tests/data/reference.json").read_text())
SIZES = {
    "sst2": (6920, 1821), "trec": (5452, 500), "agnews": (6600, 1000), "dbpedia": (5000, 5000),
    "rte": (2490, 277), "cb": (250, 56), "mit_genre": (2953, 780), "mit_director": (1561, 415),
    "atis_airline": (667, 93), "atis_date": (795, 202),
}  # fmt: skip


@pytest.mark.parametrize("run", REFERENCE["runs"], ids=lambda run: run["task"])
def test_gpt2_reproduces_the_authors_program(mirror, gpt2, run):
    results = sweep(
        run["task"], model=gpt2, shots=run["shots"], seeds=run["seed"], test_size=run["n"]
    )
    plain, calibrated = results["correct"]
    assert plain == run["correct_uncalibrated"]
    if "correct_contextual" in run:
        record = results["record"][0]
        p_cf = content_free_proba(np.array(record["content_free_log_probs"]))
        assert calibrated == run["correct_contextual"]
        assert dict(zip(record["classes"], p_cf, strict=True)) == pytest.approx(
            run["content_free_proba"], abs=1e-4
        )


@pytest.mark.parametrize("name", SIZES)
def test_a_dataset_has_the_papers_rows(mirror, name):
    task = load_task(name)
    assert (len(task.train), len(task.test)) == SIZES[name]
    assert not task.classes or set(task.train["label"]) == set(task.classes)


def test_dbpedias_class_numbers_name_the_right_classes(mirror):
    rows = load_task("dbpedia").train
    for name in ("Company", "School", "Village", "Plant", "Album", "Film", "Politician"):
        assert rows.loc[rows["text"].str.contains(f" {name.lower()} "), "label"].mode()[0] == name


def test_lama_spreads_its_rows_evenly_and_cuts_templates_at_the_answer(mirror, gpt2):
    task = load_task("lama")
    assert len(task.formats["default"]) == 41
    assert all(p.template.endswith(" {label}") for f in task.formats.values() for p in f.values())
    kept = task.keeping(lambda answer: len(answer) < 9)
    assert set(kept.test_rows(200)["relation"].value_counts()) == {4, 5}
    record = sweep(task, model=gpt2, shots=1, seeds=0, test_size=3)["record"][0]
    answers = record["gold"] + [part["labels"][0] for part in record["examples"]]
    assert gpt2.count_tokens([f" {answer}" for answer in answers]) == [1] * 6


@pytest.mark.parametrize("name", [n for n in tasks.task_names() if n.startswith("sample_")])
def test_a_sample_needs_no_download_and_tests_on_unseen_rows(name, monkeypatch, tmp_path):
    monkeypatch.setenv("CALIBKIT_DATA_MIRROR", str(tmp_path))
    task = load_task(name)
    assert len(task.train) >= 16 and not set(task.train["text"]) & set(task.test["text"])


def test_examples_are_drawn_as_the_paper_draws_them():
    task = load_task("sample_sentiment")
    assert task.draw(4, 3) == np.random.RandomState(3).choice(16, 4, replace=False).tolist()
    first, last = task.draw_pattern("NPPP", 1), task.draw_pattern("PPPN", 1)
    assert last == first[1:] + first[:1]
    assert list(task.train["label"][last]) == ["Positive"] * 3 + ["Negative"]


def test_a_new_file_in_the_tasks_folder_runs_by_name(monkeypatch):
    monkeypatch.setattr(
        tasks, "data_path", lambda _, *name: ROOT.joinpath("tests/data/task_v1", *name)
    )
    assert load_task("claims").classes == ["no", "yes"]


def test_a_task_from_dataframes_takes_any_labels_and_index():
    rows = pd.DataFrame({"a": [*"uvwxyz"], "label": [10.0, 2, 2, 10, 2, 10]}, index=[7] * 6)
    task = make_task(rows[:2], rows[2:], template="{a}? {label}", instruction="Say.", name="mine")
    assert (task.name, task.classes, sorted(task.test["a"])) == ("mine", ["2", "10"], [*"wxyz"])
    assert task.prompt([1, 0]).render("q") == "Say.\n\nv? 2\n\nu? 10\n\nq?"
    for change, message in (
        ({"label": None}, "2 rows with no label"),
        ({"a": np.nan}, "2 rows with no a"),
        ({"label": 3}, "labels 3, which are not among"),
    ):
        with pytest.raises(CalibkitError, match=message):
            make_task(rows[:2].assign(**change), rows[2:], template="{a} {label}", labels=[2, 10])
    with pytest.raises(CalibkitError, match='one column named "label"'):
        make_task(rows[["a"]], rows)


def test_classes_that_share_an_initial_are_lettered_in_order():
    rows = pd.DataFrame({"text": [*"abcd"], "label": ["neutral", "negative"] * 2})
    task = make_task(rows, rows.assign(text="e"))
    assert list(task.train["label"][task.draw_pattern("BBA", 0)]) == ["neutral"] * 2 + ["negative"]


def test_a_task_file_of_version_1_opens_whole():
    task = load_task(ROOT / "tests/data/task_v1/claims.toml")
    assert task.train.to_numpy().tolist()[1:] == [
        ["It is cold, very.", "It is hot.", "no"],
        ["NA", "007", "no"],
    ]
    assert sorted(task.test["label"]) == ["no", "yes"] and task.content_free == ("N/A",)
    assert (
        task.prompt([0], format="short").render({"first": "a", "second": "b"})
        == "It rains. So: It is wet. Yes\n\na So: b"
    )


@pytest.mark.parametrize(
    "file, old, new, message",
    [
        (
            "claims.toml",
            'instruction = "Does',
            'instructions = "Does',
            "Did you mean 'instruction'",
        ),
        ("claims.toml", "format_version = 1", "format_version = 2", "newer format_version"),
        ("claims.toml", "format_version = 1", "top_k = 'ten'", "top_k: .*valid integer"),
        ("claims.toml", "[files]", "[files", "not valid TOML"),
        ("claims.toml", "train.csv", "absent.csv", "Cannot read .*absent.csv"),
        ("claims.toml", "{second}", "{third}", "no column third"),
        ("claims.toml", '["No", "Yes"]', '["A", "B", "C"]', "needs a word for each of no, yes"),
        ("train.csv", "wet.,1", "wet.,2", "labels 2, which are not among"),
        ("train.csv", "It rains.", "", "1 row with no first"),
        ("train.csv", "It rains.", "It, rains.", "line 2: 4 cells, where the table has 3"),
    ],
)
def test_a_mistake_in_a_task_file_is_named(tmp_path, file, old, new, message):
    folder = shutil.copytree(ROOT / "tests/data/task_v1", tmp_path / "task")
    (folder / file).write_text((folder / file).read_text().replace(old, new))
    with pytest.raises(CalibkitError, match=message):
        load_task(folder / "claims.toml")


BODY = b"some rows\n" * 1000
SHA = hashlib.sha256(BODY).hexdigest()


def test_a_download_is_checked_and_then_cached(monkeypatch):
    asked = []
    with serving(lambda path: asked.append(path) or (200, {}, BODY)) as url:
        monkeypatch.setenv("CALIBKIT_DATA_MIRROR", url)
        assert (
            fetch("a/b/c/d.txt", SHA).read_bytes() == fetch("a/b/c/d.txt", SHA).read_bytes() == BODY
        )
    assert asked == ["/a/b/c/d.txt"]


@pytest.mark.parametrize(
    "reply, message",
    [
        ((200, {}, b"other rows"), "wrong checksum"),
        ((404, {}, b""), "HTTP 404"),
        ((200, {"Content-Length": len(BODY)}, BODY[:5000]), "Could not download"),
    ],
)
def test_a_failed_download_leaves_no_file(monkeypatch, tmp_path, reply, message):
    with serving(lambda path: reply) as url, pytest.raises(CalibkitError, match=message):
        monkeypatch.setenv("CALIBKIT_DATA_MIRROR", url)
        fetch("a/b/c/d.txt", SHA)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_download_waits_ever_longer_when_it_is_turned_away(monkeypatch):
    waits, replies = [], [(429, {}, b""), (503, {}, b""), (403, {}, b""), (200, {}, BODY)]
    monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(sleep=waits.append))
    with serving(
        lambda path: replies.pop(0) if replies else (429, {"Retry-After": 999}, b"")
    ) as url:
        monkeypatch.setenv("CALIBKIT_DATA_MIRROR", url)
        assert fetch("a/b/c/d.txt", SHA).read_bytes() == BODY and waits == [4, 8]
        with pytest.raises(CalibkitError, match=r"HTTP 429.*Finished files are kept"):
            fetch("a/b/c/e.txt", SHA[::-1])
        assert waits[2:] == [60] * 5
        assert fetch("a/b/c/d.txt", SHA).read_bytes() == BODY


def test_a_mirror_folder_is_checked_too(monkeypatch, tmp_path):
    monkeypatch.setenv("CALIBKIT_DATA_MIRROR", str(tmp_path))
    (tmp_path / "d.txt").write_bytes(BODY[1:])
    with pytest.raises(CalibkitError, match="wrong checksum"):
        fetch("d.txt", SHA)
