"""The recorded sweeps, and the tables made from them."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

from calibkit import CalibkitError, Prompt, compare, load_results, load_task, read_table, sweep
from calibkit.experiments import load_recorded
from calibkit.experiments.bootstrap import over_sets
from calibkit.files import data_path
from calibkit.lessons import biases, findings, paper, plots
from calibkit.tables import export
from calibkit.tasks import PAPER_TASKS
from scripts import leaderboard
from scripts.refresh_readme import PAGES, load_grid, refreshed
from tests.parts import ROOT, assert_same_runs, notebook_cells

RUNS = {
    "smollm2-135m/orders": 10 * 24,
    "smollm2-135m/formats": 15 * 10,
    "smollm2-135m/patterns": 16 * 10,
    "smollm2-135m/label_words": 14 + 3,
    "gpt2/label_words": 14,
    "smollm2-135m/content_free": 5 + 1,
    "smollm2-135m/samples": 16 * 4 + 6 * 2 + 15 * 5,
    "smollm2-135m/lama_formats": 28 * 3,
    "smollm2-135m/classes": 6 * (1 + 4 * 5),
    "smollm2-135m/open_answers": 5 * (1 + 4 * 5),
    "gpt2/classes": 6 * (1 + 4 * 3),
    "gpt2/open_answers": 5 * (1 + 4 * 3),
    "gpt2-medium/classes": 6 * (1 + 3 * 3),
    "gpt2-medium/open_answers": 5 * (1 + 3 * 3),
    "gpt2-large/classes": 6 * (1 + 3 * 3),
    "gpt2-large/open_answers": 5 * (1 + 3 * 3),
    "gpt2-large/patterns": 16 * 5,
    "gpt2-large/orders": 5 * 12,
    "gpt2-medium/patterns": 16 * 5,
    "gpt2-medium/orders": 5 * 12,
    "gpt2/patterns": 16 * 5,
    "gpt2/orders": 5 * 12,
    "gpt2-medium/samples": 6 * 2,
    "smollm2-360m/samples": 6 * 2,
    "gpt2/leaderboard": 13 * 3,
    "smollm2-360m/orders": 10 * 24,
    "smollm2-360m/patterns": 16 * 10,
    "smollm2-360m/classes": 6 * (1 + 3),
    "smollm2-360m/open_answers": 5 * (1 + 3),
    "smollm2-360m/leaderboard": 13 * 3,
    "smollm2-1.7b/classes": 4 * 2,
    "smollm2-135m-instruct/patterns": 4 * 3,
}


GROWING = ("twenty_sets", "two_orders", "formats")
"""The files that `make twenty-sets` adds to, seed by seed."""


def test_each_recorded_file_is_finished_or_still_growing_and_has_no_run_twice():
    files = list(data_path("results").glob("*/*.jsonl"))
    names = {f"{file.parent.name}/{file.stem}" for file in files}
    assert sum(file.stat().st_size for file in files) < 40e6
    assert names >= RUNS.keys()
    for name in names:
        keys = load_recorded(name, calibration="none")["key"]
        assert len(keys) == keys.nunique() > 0, name
        assert len(keys) == RUNS[name] if name in RUNS else name.endswith(GROWING), name


def test_the_grid_has_both_accuracies_for_each_model_and_task():
    tasks = compare(load_grid()).groupby("model")["task"].agg(set).to_dict()
    assert tasks.pop("SmolLM2-1.7B") == set(leaderboard.FOUR)
    assert list(tasks.values()) == [set(PAPER_TASKS)] * 5


def test_a_leaderboard_run_comes_out_the_same_today_with_every_method(mirror, gpt2):
    methods, task = ["domain", "leave_one_out", "hidden", "neighbors"], load_task("sst2")
    options = {"seeds": 1, "test_size": 200, "calibration": methods}
    live = sweep(leaderboard.skewed(task, 85), model=gpt2, **options)
    stored = load_recorded("gpt2/leaderboard", calibration=methods)
    stored = stored[stored["key"] == live["key"][0]]
    assert list(np.bincount(live["gold"][0])) == [170, 30]
    for ours, theirs in zip(live["predicted"], stored["predicted"], strict=True):
        assert np.sum(ours != theirs) <= 1  # a row on the boundary may fall either way


def test_tuning_never_meets_a_test_row_or_a_prompts_example(mirror):
    task = load_task("sst2")
    tuning = leaderboard.for_tuning(task, 10)
    assert set(tuning.test["text"]) <= set(task.train["text"])
    assert not set(tuning.test.index) & set(tuning.train.index)


@pytest.mark.parametrize(
    "model, file, task, shots",
    [
        ("smol", "smollm2-135m/classes", "trec", 1),
        ("smol", "smollm2-135m/open_answers", "atis_airline", 1),
        ("gpt2", "gpt2/open_answers", "atis_airline", 4),
    ],
)
def test_a_recorded_run_comes_out_the_same_today(mirror, request, model, file, task, shots):
    live = sweep(task, model=request.getfixturevalue(model), shots=shots, seeds=1, test_size=200)
    assert_same_runs(
        live, load_recorded(file).query("task == @task and shots == @shots and seed == 1")
    )


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_tables_are_what_the_recorded_files_give(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    assert all(f"<!-- {part} -->\n" in text for part in PAGES[page]) and refreshed(page) == text


def test_the_published_table_gives_the_papers_own_summary():
    means = paper.published("gpt2-xl").pivot(
        index=["task", "shots"], columns="calibration", values="mean"
    )
    gain = means["contextual"] - means["none"]
    assert (len(gain), (gain < 0).sum(), round(100 * gain.mean(), 1)) == (44, 5, 8.5)


def test_tables_export_with_their_text_escaped(tmp_path):
    table = pd.DataFrame({"a%": ["1 → 2"]}, index=pd.Index(["mit_genre"], name="task"))
    export(table, tmp_path / "t.tex")
    export(table, tmp_path / "t.csv")
    assert r"mit\_genre & 1 $\rightarrow$ 2" in (tmp_path / "t.tex").read_text()
    assert read_table(tmp_path / "t.csv", header=True).to_dict("list") == {
        "task": ["mit_genre"],
        "a%": ["1 → 2"],
    }


def test_an_exported_number_has_no_binary_noise_and_no_row_loses_its_name(tmp_path):
    table = pd.DataFrame({"mean": [0.7250000000000001, 2 / 3], "n": [1.0, np.nan]}, ["a", "b"])
    export(table, tmp_path / "t.csv")
    export(pd.concat({"x": table}), tmp_path / "t.tex")
    rows = read_table(tmp_path / "t.csv", header=True).to_numpy().tolist()
    assert rows == [["a", "0.725", "1.0"], ["b", "0.66666666666667", ""]]
    assert "x & a & 0.725 & 1 \\\\\nx & b & 0.667 &  \\\\" in (tmp_path / "t.tex").read_text()


def test_several_results_files_load_as_one_table():
    files = [
        data_path("results", name, "orders.jsonl") for name in ("smollm2-135m", "smollm2-360m")
    ]
    both = load_results([*files, files[0]])
    assert both.groupby("model").size().tolist() == [480, 480]
    with pytest.raises(CalibkitError, match="at least one"):
        load_results([])


def test_the_best_threshold_is_the_best_of_a_fine_grid_and_the_others_are_the_methods():
    names = {"np": np, "logit": logit, "findings": findings}
    exec(*notebook_cells("04", "method"), names)
    runs = load_recorded("smollm2-135m/patterns").query("seed == 1")
    found, plain = names["thresholds"](runs), runs.query("calibration == 'none'")
    for (_, row), run in zip(found.iterrows(), plain.itertuples(), strict=True):
        log_odds = np.array(run.record.log_probs) @ [-1, 1]
        cuts = np.r_[row["zero"], row["all three"], np.arange(-9, 9, 0.0005)]
        none, contextual, *grid = ((log_odds > cuts[:, None]) == run.gold).mean(axis=1)
        assert [none, contextual, max(grid)] == pytest.approx(
            row[["none", "contextual", "ceiling"]]
        )
        assert np.mean((log_odds > row["best"] + 1e-9) == run.gold) == pytest.approx(max(grid))


def test_the_scorecards_measures_are_plain_counts():
    names = {"np": np, "partial": partial, "over_sets": over_sets}
    exec(notebook_cells("06", "method")[0], names)
    orders = load_recorded("smollm2-135m/orders", calibration="none")
    swings = orders.groupby("seed")["accuracy"].agg(np.ptp)
    assert names["swing"](orders).value == pytest.approx(swings.mean())
    lama = load_recorded("gpt2/open_answers", calibration="none")
    lama = lama.query("task == 'lama' and shots == 1 and seed == 0")
    record, said = lama["record"].item(), lama["predicted"].item()
    shown = pd.DataFrame(record.examples).set_index("relation")["labels"].str[0][record.relations]
    excess = np.sum(shown.to_numpy() == said) - np.sum(shown.to_numpy() == record.gold)
    assert names["copying"](lama, slice(1)).sum() == excess > 0
    topics = load_recorded("gpt2/classes", calibration="none")
    topics = topics.query("task == 'dbpedia' and shots in [4, 8]")
    gaps = []
    for run in topics.itertuples():
        first, *_, last = run.record["examples"][0]["labels"]
        said, true = (np.bincount(one, minlength=14) / run.n for one in (run.predicted, run.gold))
        gaps.append((said - true)[last] - (said - true)[first])
    assert names["last_against_first"](topics).value == pytest.approx(np.mean(gaps))


def test_a_figure_counts_only_the_runs_that_have_results():
    runs = load_recorded("gpt2/classes").query("task == 'cb'")
    fitted = runs[runs["fitted"]]["key"].nunique()
    assert fitted < runs["key"].nunique()
    assert f"gpt2 on CB: {fitted} runs of 56" in plots.accuracy_by(runs, "shots").alt


def test_the_bias_tables_are_shares_of_plain_passes(tiny, oracle):
    texts = [f"film {word}" for word in ("one", "two", "good", "bad", "?", "zq", "a", "the")]
    prompt = Prompt("{text} {label}", ["bad", "good"], examples=[("x", "good"), ("y", "bad")])

    def good(preamble):
        scores = oracle.log_probs([preamble + text for text in texts], [" bad", " good"])
        return np.mean(scores.argmax(axis=1))

    both, swapped = good("x good\n\ny bad\n\n"), good("y bad\n\nx good\n\n")
    majority = [good("y bad\n\ny bad\n\n"), good("x good\n\nz good\n\n")]  # always two shots
    found = biases.majority_label_bias(tiny, prompt, texts, spare=[("z", "good")])
    assert list(found.loc["good"]) == majority
    assert biases.recency_bias(tiny, prompt, texts).to_numpy().tolist() == [
        [1 - swapped, 1 - both],
        [both, swapped],
    ]
    words = biases.common_token_bias(tiny, prompt, texts)
    assert words.loc["good", "share of predictions"] == both
    assert words.loc["good", "per million words"] > words.loc["bad", "per million words"] > 100


@pytest.mark.parametrize(
    "measure", [biases.majority_label_bias, biases.recency_bias, biases.common_token_bias]
)
def test_a_bias_is_never_measured_on_a_strings_characters_or_a_tables_column_names(tiny, measure):
    prompt = Prompt("{text} {label}", ["bad", "good"], examples=[("x", "bad"), ("y", "good")])
    with pytest.raises(CalibkitError, match=r"as a list.*not a str"):
        measure(tiny, prompt, "A fine film.")
    texts = ["A fine film.", "Dull.", "No."]
    expected = measure(tiny, prompt, texts)
    pd.testing.assert_frame_equal(measure(tiny, prompt, pd.DataFrame({"text": texts})), expected)
    if measure is not biases.common_token_bias:
        assert list(measure(tiny, prompt, texts, classes="good").index) == ["good"]
