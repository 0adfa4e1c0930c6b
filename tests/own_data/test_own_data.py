import json
import os
import shutil
import unicodedata
from collections import Counter

import numpy as np
import pytest

from calibkit import CalibkitError, CalibkitWarning, FewShotClassifier, TableJob, read_table
from calibkit.own_data.dataset import read_dataset
from calibkit.own_data.diagnose import make_folds, make_variants
from calibkit.own_data.prompter import Prompter
from calibkit.tables.write import Output
from tests.table_files import CLEAN, HEADER, ROWS, WAYS, book, delimited, save

FINAL = ["final", "correction", "final_source", "review_rank", "calibkit_record"]
MANY = [["text", "label"], *([f"film number {n}", ["bad", "good"][n % 2]] for n in range(150))]


@pytest.fixture
def run(command, tiny_folder, tmp_path):
    """Classify some content, by default with its own labels as the examples."""

    def classify_content(content, *flags, name="in.csv", out="out.csv", own=True):
        save(tmp_path, name, content if isinstance(content, str | bytes) else delimited(content))
        examples = ["--examples", name] if own else []
        result = command(
            "classify", name, *flags, defaults=["--out", out, "--model", tiny_folder, *examples]
        )
        result.table = read_table(tmp_path / out, header=True) if result.status == 0 else None
        return result

    return classify_content


def prompter(job):
    return Prompter(read_dataset(job), job)


def numbers(table):
    return table.filter(like="p_").to_numpy(dtype=float)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".jsonl"])
def test_the_output_is_the_input_and_then_the_classifiers_answers(run, tiny, suffix):
    table = run(
        CLEAN, "--labels", "bad,good", "--instruction", "", out=f"out{suffix}", own=False
    ).table
    assert list(table) == [*HEADER, "predicted", "confidence", "p_bad", "p_good", *FINAL]
    assert table[HEADER].to_numpy().tolist() == ROWS
    clf = FewShotClassifier(tiny, labels=["bad", "good"]).fit([], [])
    np.testing.assert_allclose(numbers(table), clf.predict_proba(table["text"]), atol=1e-4)
    assert list(table["predicted"]) == list(clf.predict(table["text"]))
    assert list(table["confidence"].astype(float)) == list(numbers(table).max(axis=1))


def test_every_way_of_saving_gives_the_same_predictions(run):
    expected = run(CLEAN).table
    sloppy = CLEAN.replace("enough,good", "enough, GOOD ").replace("text,label", "Text , LABEL")
    sloppy = unicodedata.normalize("NFD", sloppy)
    for name, content in (WAYS | {"sloppy.csv": sloppy}).items():
        table = run(content, name=name).table
        assert list(table["predicted"]) == list(expected["predicted"]), name
        np.testing.assert_allclose(numbers(table), numbers(expected), atol=1e-4, err_msg=name)


def test_codes_get_words_in_the_prompt_and_stay_codes_in_the_output(run):
    rows = [["Review", "Liked"], ["Dull stuff", 0], ["Great stuff", "1.0"], ["More stuff", ""]]
    result = run(rows, "--labels", "0=negative,1=positive", "--show-prompt")
    assert "Text: Great stuff\nLabel: positive\n\n" in result.out
    assert set(result.table["predicted"]) <= {"0", "1"}
    assert list(result.table)[-7:-5] == ["p_0", "p_1"]
    assert "text from 'Review', labels from 'Liked'" in result.err


def test_a_template_names_columns_and_underscores_become_spaces(run):
    rows = [
        ["Subject", "Body", "intent"],
        ["Hi", "Where is it", "card_arrival"],
        ["Oh", "Gone", "lost"],
    ]
    result = run(rows, "--template", r"{subject}: {BODY}\nIs: {label}", "--show-prompt")
    assert (
        "Hi: Where is it\nIs: card arrival\n\n" in result.out and "p_card_arrival" in result.table
    )


def test_columns_are_chosen_by_name_or_number_or_asked_for(run):
    rows = [
        ["a", "b", "c"],
        *([f"one long text {n}", f"two long texts {n}", "xy"[n % 2]] for n in range(6)),
    ]
    assert "Which column of in.csv holds the text? Give --text-column" in run(rows).err
    for flag in ("B", "2"):
        assert "text from 'b', labels from 'c'" in run(rows, "--text-column", flag).err


def test_examples_may_come_from_a_file_with_other_columns(run, tmp_path):
    save(
        tmp_path,
        "ex.xlsx",
        book(Notes=[["x"]], Rows=[["class", "sentence"], ["a", "One"], ["b", "Two"]]),
    )
    flags = ["--examples", "ex.xlsx", "--examples-sheet", "rows", "--show-prompt"]
    result = run("First line here.\nSecond line here.\n", *flags, name="in.txt", own=False)
    assert (
        "Text: Two\nLabel: b" in result.out and len(result.table) == 2 and "unchecked" in result.out
    )


def test_the_users_own_columns_of_our_names_are_kept(run):
    table = run(
        [["text", "label", "predicted", "p_a"], ["One", "a", "x", "y"], ["Two", "b", "z", "w"]]
    ).table
    assert list(table)[2:-5] == ["predicted", "p_a", "predicted_2", "confidence", "p_a_2", "p_b"]
    assert list(table["predicted"]) == ["x", "z"]


def test_empty_and_long_texts_keep_their_rows_and_are_named(run):
    rows = [*MANY[:5], ["", "bad"], ["long " * 900, ""]]
    with pytest.warns(CalibkitWarning) as caught:
        table = run(rows).table
    said = " ".join(str(warning.message) for warning in caught)
    assert "no prediction, in 1 row (line 6)" in said
    assert "Shortened 1 text, for the model only (line 7)" in said
    assert list(table["text"]) == [row[0] for row in rows[1:]]
    assert [bool(label) for label in table["predicted"]] == [True] * 4 + [False, True]


def test_doubtful_classes_are_reported_before_scoring(run):
    rows = [["text", "label"], ["One", "Billing"], ["Two", "Biling"], ["Three", "billing"]]
    with pytest.warns(CalibkitWarning) as caught:
        result = run(rows, "--labels", "Billing,Biling,Other")
    said = " ".join(str(warning.message) for warning in caught)
    assert "'Billing' and 'Biling'" in said and "no example of Other" in said
    assert "Billing (2), Biling (1), Other (0)" in result.err


def test_accuracy_leaves_out_the_examples_and_their_duplicates(run, tmp_path):
    save(tmp_path, "ex.csv", delimited(MANY[:3]))
    result = run([*MANY[:22], ["FILM  number 1", "good"]], "--examples", "ex.csv", own=False)
    rest = result.table[2:-1]
    assert "On 19 labelled rows" in result.out
    assert f" calibrated {(rest['label'] == rest['predicted']).mean():.0%}" in " ".join(
        result.out.split()
    )
    assert "always the commonest class 53%" in " ".join(result.out.split())


def test_the_default_draw_is_balanced_and_reduced_to_fit(tiny, tmp_path):
    def shown(rows, **options):
        path = save(tmp_path, "in.csv", delimited(rows))
        return Counter(
            e.label for e in prompter(TableJob(path, examples=path, model=tiny, **options)).shown
        )

    assert shown(MANY) == {0: 4, 1: 4} and shown(MANY, shots=2) == {0: 1, 1: 1}
    assert len(shown([MANY[0], *([f"t{n}", f"c{n % 10}"] for n in range(40))])) == 10
    assert shown(
        [MANY[0], *([f"{n}" + " good" * 60, label] for n, (_, label) in enumerate(MANY[1:]))]
    ) == {0: 2, 1: 2}


def test_limit_tries_a_seeded_sample_in_order_and_estimates_the_rest(run):
    first, again, other = (run(MANY, "--limit", 9, "--seed", seed) for seed in (1, 1, 2))
    rows = [int(text.split()[-1]) for text in first.table["text"]]
    assert rows == sorted(rows) and len(rows) == 9 and "All would take about 0:" in first.out
    assert list(first.table["text"]) == list(again.table["text"]) != list(other.table["text"])


def test_the_sample_is_drawn_apart_from_the_examples(run):
    rows = [MANY[0], *([f"film {n}", "ab"[n % 2]] for n in range(3000))]
    assert "On 8 labelled rows" in run(rows, "--limit", 8, "--calibration", "contextual").out


def test_an_interrupted_job_resumes_and_after_a_failed_write_only_writes(run, watch, monkeypatch):
    expected, calls = run(MANY).table, []
    shutil.rmtree(os.environ["CALIBKIT_CACHE"])

    def counted(contexts, labels):
        calls.append(len(contexts))
        if len(calls) == 3:
            raise KeyboardInterrupt

    def full_disk(*arguments):
        raise CalibkitError("No space left")

    watch(counted)
    assert run(MANY).status == 130
    with monkeypatch.context() as patch:
        patch.setattr(Output, "write", full_disk)
        assert run(MANY).status == 2
    np.testing.assert_allclose(numbers(run(MANY).table), numbers(expected), atol=1e-4)
    assert calls == [3, 128, 22, 22]


def test_json_values_keep_their_types(run, tmp_path):
    rows = [{"id": n, "text": f"film {n}", "label": n % 2, "more": {"k": [None]}} for n in range(4)]
    run(json.dumps(rows), name="in.json", out="out.jsonl")
    written = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [{key: row[key] for key in rows[0]} for row in written] == rows
    assert written[0]["predicted"] in (0, 1) and written[0]["p_0"] + written[0][
        "p_1"
    ] == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(
    "content, flags, message",
    [
        (CLEAN, ["--out", "./in.csv"], "also an input"),
        (CLEAN, ["--out", "absent/out.csv"], "Cannot write"),
        (CLEAN, ["--out", "out.pdf"], "End it in .csv"),
        (CLEAN, ["--text-column", "txet"], "Did you mean 'text'"),
        (CLEAN, ["--label-column", "9"], "Unknown column"),
        (CLEAN, ["--text-column", "2", "--label-column", "2"], "same column"),
        (CLEAN, ["--template", "{body} {label}"], "Unknown column of in.csv, 'body'"),
        (CLEAN, ["--labels", "good,fine"], "line 3: the label 'bad' is not among"),
        (CLEAN, ["--labels", "good=x,bad=x"], "same word"),
        (CLEAN, ["--limit", "0"], "1 or more"),
        (CLEAN, ["--calibration", "magic"], "Unknown calibration method"),
        (CLEAN + f"1,{'x' * 40_000},\n", ["--out", "out.xlsx"], "32,767 characters"),
        ([MANY[0], *([f"t{n}", f"c{n}"] for n in range(501))], [], "probably come from the wrong"),
    ],
    ids=range(13),
)
def test_a_mistake_is_refused_before_any_model_loads(run, tmp_path, content, flags, message):
    result = run(content, *flags, "--model", "./no/such/model")
    assert result.status == 2 and message in result.err
    assert [file.name for file in tmp_path.iterdir()] == ["in.csv"]


@pytest.mark.parametrize("count, folds", [(12, 4), (150, 1)])
def test_a_diagnosis_never_tests_on_a_prompts_own_examples(tiny, tmp_path, count, folds):
    path = save(tmp_path, "in.csv", delimited(MANY[: count + 1] + MANY[1 : count + 1]))
    job = prompter(TableJob(path, examples=path, model=tiny))
    made = make_folds(job, 40)
    assert len(made) == folds and sum(len(fold.held_out) for fold in made) == min(count, 40)
    for _, examples in make_variants(job, made, 3):
        assert all(
            shown and not set(shown) & set(fold.held_out)
            for fold, shown in zip(made, examples, strict=True)
        )


@pytest.mark.parametrize(
    "count, shots, few",
    [(2, [], True), (12, [], True), (150, [], False), (50, ["--shots", 0], False)],
)
def test_a_diagnosis_says_when_labels_are_too_few(
    command, tiny_folder, tmp_path, count, shots, few
):
    save(tmp_path, "in.csv", delimited(MANY[: count + 1]))
    result = command(
        "diagnose", "--examples", "in.csv", "--out", "r.html", "--model", tiny_folder, *shots
    )
    page = (tmp_path / "r.html").read_text()
    assert result.status == 0 and ("too few labelled" in page) == ("cross-validated" in page) == few


def test_a_report_counts_each_prompt_once_and_says_if_it_skips_classes(
    command, tiny_folder, tmp_path
):
    save(tmp_path, "in.csv", delimited([MANY[0], *([f"t{n}", f"c{n % 4}"] for n in range(60))]))
    flags = ["--model", tiny_folder, "--prompts", 3]
    result = command("diagnose", "--examples", "in.csv", "--out", "r.html", *flags)
    page = (tmp_path / "r.html").read_text()
    assert "and 5 prompts" in result.err and "5 runs of" in page  # its own, two orders and two sets
    assert "only the last 3 classes" in page


def test_a_huge_number_of_prompts_is_refused_at_once(command):
    result = command("diagnose", "--examples", "absent.csv", "--out", "r.html", "--prompts", 10**9)
    assert result.status == 2 and "over the limit of 1,000" in result.err
