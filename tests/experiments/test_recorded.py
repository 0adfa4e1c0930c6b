"""The recorded sweeps, and the tables made from them."""

from itertools import permutations
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

from calibkit import CalibkitError, Prompt, compare, load_results, load_task, read_table, sweep
from calibkit.calibration import METHODS
from calibkit.experiments import experiment, load_recorded
from calibkit.files import data_path
from calibkit.lessons import biases, paper, plots
from calibkit.tables import export
from calibkit.tasks import PAPER_TASKS
from scripts import leaderboard, twenty_sets
from scripts.refresh_readme import LEADERBOARD, PAGES, load_grid, rank_methods, refreshed
from tests.parts import ROOT, assert_same_runs, notebook_cells

TWO = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"]
RUNS = {
    "smollm2-135m/orders": 10 * 24,
    "smollm2-135m/formats": 15 * 10,
    "smollm2-360m/formats": 15 * 5,
    "gpt2/formats": 15 * 5,
    "gpt2-medium/formats": 15 * 5,
    "gpt2-large/formats": 15 * 5,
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
    # The first few of LAMA's twenty sets are in open_answers.
    "smollm2-135m/lama_sets": 20 - 5,
    "smollm2-360m/lama_sets": 20 - 3,
    "gpt2/lama_sets": 20 - 3,
    "gpt2-medium/lama_sets": 20 - 3,
    "gpt2-large/lama_sets": 20 - 3,
    # Of the twenty sets on four tasks, these lack those that another file has in full.
    "gpt2/twenty_sets": 80 - 12,
    "gpt2-medium/twenty_sets": 80,
    "gpt2-large/twenty_sets": 80,
    "smollm2-135m/twenty_sets": 80 - 12,
    "smollm2-360m/twenty_sets": 80 - 12,
    "smollm2-1.7b/twenty_sets": 80 - 8 + 4,  # four have no examples
    "gpt2/two_orders": 160 - 10,
    "gpt2-medium/two_orders": 160 - 10,
    "gpt2-large/two_orders": 160 - 10,
    "smollm2-135m/two_orders": 160 - 20,
    "smollm2-360m/two_orders": 160 - 20,
}


def test_each_recorded_file_is_finished_and_has_no_run_twice():
    files = list(data_path("results").glob("*/*.jsonl"))
    names = {f"{file.parent.name}/{file.stem}" for file in files}
    assert sum(file.stat().st_size for file in files) < 40e6
    assert names == RUNS.keys()
    for name in names:
        keys = load_recorded(name, calibration="none")["key"]
        assert len(keys) == keys.nunique() == RUNS[name], name


def test_the_grid_has_both_accuracies_for_each_model_and_task():
    tasks = compare(load_grid()).groupby("model")["task"].agg(set).to_dict()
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


@pytest.fixture(scope="module")
def verdicts():
    """The functions with which notebook 06 measures the paper's claims."""
    (imports,), names = notebook_cells("06", "setup"), {}
    exec("\n".join([imports.replace("tidy_output()", ""), *notebook_cells("06", "method")]), names)
    return SimpleNamespace(**names)


def test_the_scorecards_swings_and_biases_on_sst2_are_plain_means(verdicts):
    orders = experiment("sst2", TWO, seeds=range(3), orders=12, calibration="none")
    swings = orders.groupby(["model", "seed"])["accuracy"].agg(np.ptp)
    assert verdicts.swing(orders).value == pytest.approx(swings.mean())
    runs = experiment("sst2", TWO, seeds=range(3), patterns="all", calibration="none")
    share, count = runs["predicted"].map(np.mean), runs["pattern"].str.count("P")
    gap = share[count == 3].mean() - share[count == 1].mean()
    assert verdicts.majority(runs).value == pytest.approx(gap)
    by_end = share.groupby([count, runs["pattern"].str[-1]]).mean().unstack()
    assert verdicts.ending(runs).value == pytest.approx((by_end["P"] - by_end["N"]).mean())


def test_the_scorecards_copying_and_recency_are_plain_counts(verdicts):
    lama, excess = experiment("lama", TWO, shots=1, seeds=0, calibration="none"), []
    for run in lama.itertuples():
        labels = pd.DataFrame(run.record.examples).set_index("relation")["labels"].str[0]
        shown = labels[run.record.relations].to_numpy()
        excess.append(np.mean(shown == run.predicted) - np.mean(shown == run.gold))
    assert verdicts.copying(lama).value == pytest.approx(np.mean(excess))
    runs, gaps = experiment("trec", TWO, seeds=range(2), orders=2, calibration="none"), []
    for _, pair in runs.groupby(["model", "seed"]):
        for own, other in permutations(pair.itertuples()):
            last = own.record.examples[0]["labels"][-1]
            gaps.append(np.mean(own.predicted == last) - np.mean(other.predicted == last))
    assert verdicts.moved_last(runs).value == pytest.approx(np.mean(gaps))


def test_weighting_rows_to_a_mix_is_the_same_as_repeating_them(verdicts):
    run = next(experiment("sst2", seeds=0).itertuples())
    scores, counts = np.array(run.record.log_probs), np.bincount(run.gold)
    rows = np.repeat(np.arange(run.n), np.array([3 * counts[1], counts[0]])[run.gold])
    gold, said = run.gold[rows], (scores[rows] - scores[rows].mean(axis=0)).argmax(axis=1)
    expected = [np.mean(gold == said), f1_score(gold, said, average="macro")]
    method, *found = verdicts.at_mix(run, 0.75)[1]
    assert method == "batch" and found == pytest.approx(expected)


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


def test_the_stored_leaderboard_is_what_the_recordings_give():
    stored = pd.read_csv(LEADERBOARD, index_col=0, dtype=str)
    now = rank_methods(["contextual", "transport"])
    assert stored.loc[now.index].to_dict() == now.to_dict()
    assert set(METHODS) - set(stored.index) == {"hidden", "neighbors", "probe", "auto"}


def test_the_readme_and_the_notebooks_use_every_seed_that_all_the_models_have():
    for path in (ROOT / "README.md", *ROOT.glob("notebooks/0[67]*.ipynb")):
        assert f"range({len(twenty_sets.SEEDS)})" in path.read_text("utf-8"), path
