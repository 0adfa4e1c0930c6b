"""Which way recorded prompts lean, and what about them might explain it."""

import numpy as np
import pandas as pd
from wordfreq import zipf_frequency

from calibkit import metrics
from calibkit.calibration import content_free_proba
from calibkit.diagnosis import class_shares, word_table
from calibkit.prompts import Prompt
from calibkit.results import Record, load_recorded


def prompt_of(record: Record) -> Prompt:
    """A run's prompt, without its examples: a record holds none of a dataset's sentences."""
    words = dict(zip(record["classes"], record["label_words"], strict=True))
    return Prompt(record["template"], words or None, record["instruction"])


def leanings(results: pd.DataFrame) -> pd.DataFrame:
    """Add to the runs of a two-class task how each leans toward the second, "positive" class."""
    columns = []
    for record, predicted, proba in results[["record", "predicted", "proba"]].to_numpy():
        labels = record["examples"][0]["labels"] or [np.nan]
        negative, positive = (zipf_frequency(words[0], "en") for words in record["label_words"])
        columns.append(
            {
                "positive_answers": predicted.mean(),
                "mean_positive": proba[:, 1].mean(),
                "content_free": content_free_proba(np.array(record["content_free_log_probs"]))[1],
                "positive_examples": np.nansum(labels),
                "last_positive": labels[-1],
                "word_advantage": positive - negative,  # log10 of the ratio of their frequencies
            }
        )
    return results.join(pd.DataFrame(columns, index=results.index))


def label_words(results: pd.DataFrame) -> pd.DataFrame:
    """For runs of one format: each word's frequency, and its share of labels and predictions."""
    records = list(results.drop_duplicates("key")["record"])
    table = word_table(prompt_of(records[0]), np.concatenate([r["log_probs"] for r in records]))
    table["share of labels"] = class_shares(
        np.concatenate([r["gold"] for r in records]), len(table)
    )
    return table[["per million words", "share of labels", "share of predictions"]]


def three_biases(folder: str) -> dict[str, metrics.Estimate]:
    """From recorded runs: two gaps in the share of positive answers, and a correlation."""
    runs = leanings(load_recorded(f"{folder}/patterns", calibration="none"))
    share = runs.pivot(index="seed", columns="pattern", values="positive_answers")
    words = label_words(
        load_recorded(f"{folder}/label_words", calibration="none").query("shots == 0")
    )
    frequency = np.log(words["per million words"])
    return {
        "majority label": metrics.mean(share["PPPP"] - share["NNNN"]),
        "recency": metrics.mean(share["NPPP"] - share["PPPN"]),
        "common token": metrics.correlation(frequency, words["share of predictions"]),
    }
