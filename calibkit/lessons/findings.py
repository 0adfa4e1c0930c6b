"""Measures that several notebooks take of stored runs. Nothing here runs a model."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logsumexp
from wordfreq import zipf_frequency

from calibkit.calibration import MissingEvidence, few_shot_methods
from calibkit.experiments import Run, load_recorded, metrics, to_frame
from calibkit.experiments.conditions import check_alike
from calibkit.experiments.metrics import Array
from calibkit.experiments.summary import pair_of
from calibkit.files import data_path
from calibkit.lessons.biases import word_table
from calibkit.names import display_name, model_name, task_name
from calibkit.prompts import Prompt


def readable(*results: pd.DataFrame) -> pd.DataFrame:
    """Join the runs that have results, with a figure's names in `model`, `dataset` and `method`.

    `who` is the model, and its dataset too if the runs have several.
    """
    runs = pd.concat(results).drop_duplicates(["key", "calibration", "class_prior"])
    runs = runs[runs["fitted"]].reset_index(drop=True)
    runs = runs.assign(
        model=runs["model"].map(model_name),
        dataset=runs["task"].map(task_name),
        method=runs["calibration"].map(display_name),
    )
    several = runs["task"].nunique() > 1
    return runs.assign(who=runs["model"] + (", " + runs["dataset"] if several else ""))


def prompt_of(run: Run) -> Prompt:
    """Give a run's prompt without its examples, since a run holds no sentence of a dataset."""
    words = dict(zip(run.classes, run.label_words, strict=True))
    return Prompt(run["template"], words or None, run["instruction"])


def wording(run: Run) -> str:
    """Write a run's format on one line, with dots for the input and the label words in brackets."""
    prompt, words = prompt_of(run), "/".join(one[0] for one in run.label_words[:3])
    shown = Prompt(prompt.template).example(prompt.content_free("…")[0], f"[{words}]")
    return shown.replace("\n", " ↵ ")


def bias_measures(results: pd.DataFrame) -> pd.DataFrame:
    """Give the uncalibrated runs, with how each treats the "positive" class, which is the last.

    `pattern` has a P or an N for each example. `word_advantage` is how much commoner the positive
    label word is in English than the others, as a logarithm to base 10.
    """
    runs, rows = results[results["fitted"] & (results["calibration"] == "none")], []
    for run, predicted in runs[["record", "predicted"]].to_numpy():
        last = len(run.classes) - 1
        pattern = "".join("P" if one == last else "N" for one in run.examples[0]["labels"])
        *others, own = (zipf_frequency(words[0], "en") for words in run.label_words)
        row = {"pattern": pattern, "positive_answers": np.mean(predicted == last)}
        row |= {"positive_examples": pattern.count("P"), "last_positive": pattern.endswith("P")}
        rows.append(row | {"word_advantage": own - np.mean(others)})
    return runs.assign(**{str(name): one.to_numpy() for name, one in pd.DataFrame(rows).items()})


def position_weights(runs: pd.DataFrame) -> pd.DataFrame:
    """Fit, for each example set, what a P in each position adds to the share of positive answers.

    It takes the `bias_measures` of many patterns, and gives a column for each position, from 1.
    """
    check_alike(runs)
    fits = {}
    for seed, mine in runs.groupby("seed"):
        design = [[1, *(letter == "P" for letter in pattern)] for pattern in mine["pattern"]]
        fits[seed] = np.linalg.lstsq(design, mine["positive_answers"].to_numpy(), rcond=None)[0][1:]
    return pd.DataFrame.from_dict(fits, orient="index").rename(columns=lambda place: place + 1)


def label_biases(runs: pd.DataFrame) -> dict[str, metrics.Estimate]:
    """Measure how answers follow the examples' labels, from the `bias_measures` of all patterns.

    The unanimity gap is the share of positive answers with PPPP, minus that with NNNN. The
    majority weight is the mean of the first three `position_weights`, and the recency weight is
    how much more the last position has.
    """
    weights = position_weights(runs).to_numpy()
    share, earlier = runs.pivot_table("positive_answers", "seed", "pattern"), weights[:, :-1]
    return {
        "unanimity gap": metrics.mean(share["PPPP"] - share["NNNN"]),
        "majority weight": metrics.mean(earlier.mean(axis=1)),
        "recency weight": metrics.mean(weights[:, -1] - earlier.mean(axis=1)),
    }


def label_words(results: pd.DataFrame) -> pd.DataFrame:
    """Give each label word's frequency, and its share of labels and predictions, in one format."""
    check_alike(results)
    records = [run for run in results.drop_duplicates("key")["record"] if run.fitted]
    scores, gold = (np.concatenate([r[key] for r in records]) for key in ("log_probs", "gold"))
    table = word_table(prompt_of(records[0]), scores)
    table["share of labels"] = metrics.class_shares(gold, len(table))
    return table[["per million words", "share of labels", "share of predictions"]]


def common_token_correlation(results: pd.DataFrame) -> metrics.Estimate:
    """Correlate a label word's log frequency with its share of the predictions."""
    words = label_words(results)
    frequency = np.log(words["per million words"].clip(lower=0.01))  # wordfreq knows none rarer
    return metrics.correlation(frequency, words["share of predictions"])


def two_classes(run: Run) -> tuple[Array, Array, Array]:
    """View a run as a choice between its first class and its last, leaving out other rows.

    It gives the last class's probability for each row, whether that class is right, and its
    probability for the content-free inputs: their average first, and then each.
    """
    scores, gold = np.array(run.log_probs), np.array(run.gold)
    rows, empty = np.isin(gold, (0, scores.shape[1] - 1)), run.content_free_log_probs
    both = scores[rows], np.vstack([logsumexp(empty, axis=0), empty])
    positive, content_free = (expit(one[:, -1] - one[:, 0]) for one in both)
    return positive, gold[rows] > 0, content_free


def thresholds(results: pd.DataFrame) -> pd.DataFrame:
    """Give a row for each run, with two thresholds on its `two_classes` and three accuracies.

    The thresholds are `content_free` and `best_threshold`, which is found with the test labels.
    The accuracies are `uncalibrated` (at one half), `calibrated` and `best`.
    """
    runs, rows = results[results["fitted"]].drop_duplicates("key"), []
    for run in runs["record"]:
        p, positive, (content_free, *_) = two_classes(run)
        edges = np.unique([0, *p, 1])
        cuts = np.r_[0.5, content_free, (edges[1:] + edges[:-1]) / 2]
        accuracy = ((p > cuts[:, None]) == positive).mean(axis=1)
        best = cuts[2:][accuracy[2:] == accuracy.max()]
        rows.append((content_free, best[len(best) // 2], *accuracy[:2], accuracy.max()))
    names = ["content_free", "best_threshold", "uncalibrated", "calibrated", "best"]
    return runs.assign(**dict(zip(names, np.transpose(rows), strict=True)))


def percents(table: pd.DataFrame, *skip: str) -> pd.DataFrame:
    """Format a table's shares as whole percents. `skip` names columns of other fractions."""
    shown = table.copy()
    for name in table.select_dtypes(float):
        form = "{:z.0f}" if name in skip else "{:z.0%}"
        shown[name] = [form.format(value) if pd.notna(value) else "-" for value in table[name]]
    return shown


def run_with_gain(results: pd.DataFrame) -> Run:
    """Find the run that gains most from calibration."""
    before, after = pair_of(results)
    accuracy = results.pivot_table("accuracy", "key", "calibration", sort=False)
    gain = (accuracy[after] - accuracy[before]).round(9)
    runs: list[Run] = list(results["record"])
    return next(run for run in runs if run.key == gain.idxmax())


def by_content_free_input(results: pd.DataFrame, choices: Sequence[str]) -> pd.DataFrame:
    """Give the mean accuracy for each choice of input, named as in the paper's table."""
    records = list(results[results["fitted"]].drop_duplicates("key")["record"])

    def accuracy(choice: str) -> "pd.Series[Any]":
        if choice == "<uncalibrated>":
            return to_frame(records, "none").groupby("task")["accuracy"].mean()
        texts, chosen = choice.replace("<empty>", "").split("|"), []
        for run in records:
            rows = dict(zip(run.content_free_inputs, run.content_free_log_probs, strict=True))
            chosen.append(run.replace(content_free_log_probs=[rows[text] for text in texts]))
        return to_frame(chosen, "contextual").groupby("task")["accuracy"].mean()

    return pd.DataFrame({choice: accuracy(choice) for choice in choices}).T.rename_axis(
        columns=None
    )


FOUR = ("sst2", "trec", "agnews", "dbpedia")
SKEWED = ("sms_spam", "sst2_negative_85", "agnews_world_70")
WITH_MIX = ("contextual", "prior", "neighbors")
"""The methods that are also recorded with the skewed sets' true mix as their class prior."""


def load_leaderboard() -> pd.DataFrame:
    """Give a row for each run and method. `negative` is SST-2's share of that class, in percent."""
    runs = _every_method("smollm2-360m/leaderboard", "gpt2/leaderboard")
    large = _every_method("smollm2-1.7b/classes")
    told = []
    for run in runs[runs["task"].isin(SKEWED)].drop_duplicates("key")["record"]:
        mix = np.bincount(run.gold) / len(run.gold)
        told.append(to_frame([run], WITH_MIX, dict(zip(run.classes, mix, strict=True))))
    board = pd.concat([runs, large, *told], ignore_index=True)
    negative = board["task"].replace("sst2", "sst2_negative_50").str.extract(r"negative_(\d+)")[0]
    return board.assign(
        model=board["model"].map(model_name),
        calibration=board["calibration"].where(
            board["class_prior"] == "", board["calibration"] + ", told the mix"
        ),
        negative=negative.astype(float),
    )


def load_learning_curve() -> pd.DataFrame:
    """Give the recorded accuracy for each task, number of labels, draw and method."""
    return pd.read_csv(data_path("results", "learning_curve.csv"))


def _every_method(*files: str) -> pd.DataFrame:
    """Recorded runs, with each method that they hold enough for."""
    records, frames = load_recorded(*files, calibration="none")["record"], []
    for name in few_shot_methods():
        with suppress(MissingEvidence):
            frames.append(to_frame(records, name))
    return pd.concat(frames).sort_index(kind="stable")
