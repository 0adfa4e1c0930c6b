"""The biases of open answers."""

import pandas as pd
from wordfreq import zipf_frequency


def copying(results: pd.DataFrame) -> pd.DataFrame:
    """For each prediction and example: whether it, and the true answer, repeat the example's.

    `position` counts from 1, and "any" stands for any of the prompt's examples.
    """
    rows = []
    for record, method, answers in results[["record", "calibration", "predicted"]].to_numpy():
        shown = {part["relation"]: part["labels"] for part in record["examples"]}
        relations = record["relations"] or [None] * len(answers)
        for relation, answer, gold in zip(relations, answers, record["gold"], strict=True):
            places = {str(n): [label] for n, label in enumerate(shown[relation], 1)}
            for position, labels in (places | {"any": shown[relation]}).items():
                rows.append((method, relation, position, answer in labels, gold in labels))
    table = pd.DataFrame(rows, columns=["calibration", "relation", "position", "copies", "should"])
    return table.assign(excess=table["copies"].astype(float) - table["should"])


def answer_frequency(results: pd.DataFrame) -> pd.DataFrame:
    """For each true answer: how often it is right, and how often each method gives it."""
    counts = {
        str(method): runs["predicted"].explode().value_counts()
        for method, runs in results.groupby("calibration", sort=False)
    }
    true = results.drop_duplicates("key")["gold"].explode().value_counts()
    table = pd.DataFrame({"true": true, **counts}).fillna(0).astype(int).query("true > 0")
    table = table.sort_index().rename_axis(None)
    return table.assign(zipf=[zipf_frequency(answer, "en") for answer in table.index])
