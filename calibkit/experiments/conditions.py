"""What tells apart runs that must never be averaged together."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from calibkit.errors import CalibkitError, some

_WORDING = ("template", "instruction", "label_words")


def differences(results: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """A column for each condition that differs among runs which are alike in the columns `by`.

    Seeds, orders, patterns and formats are what a sweep varies, so they are no conditions. Formats
    are kept apart only if a stored run does not say which rows it had, or if one was edited.
    """
    runs = results.reset_index(drop=True)
    records, found = list(runs["record"]), pd.DataFrame(index=runs.index)

    def add(name: str, values: Any, *within: str) -> bool:
        """Keep the values as a column if they tell apart runs that nothing has so far."""
        column = pd.Series(list(values), dtype=object)
        groups = [runs[one] for one in (*by, *within)] + [found[one] for one in found]
        if differs := bool((column.groupby(groups, dropna=False).nunique(dropna=False) > 1).any()):
            found[name] = column
        return differs

    for name in ("model", "revision", "dtype", "chat", "server", "design"):
        add(name, runs[name])
    add("class_prior", runs["class_prior"], "calibration")
    add("content_free", (str(record["content_free_inputs"]) for record in records))
    add("test_size", runs["n"])
    # Earlier releases stored no hash of the rows, but runs of one setting have the same rows.
    known = {record["setting"]: record["contents"] for record in records if "contents" in record}
    contents = runs["setting"].map(known).astype(object)
    edited = [add(name, (str(one[name]) for one in records), "format") for name in _WORDING]
    add("format", runs["format"].where(contents.isna() | any(edited)))
    add("task_contents", contents.fillna(runs["setting"]).str[:8])
    add("setting", runs["setting"].str[:8], "format")  # a hash of all else that decides the scores
    names = zip(records, runs["calibration"], strict=True)
    trials = (one.get("estimators", {}).get(name, {}).get("fingerprint") for one, name in names)
    add("trial", trials, "calibration", "shots")
    return found.set_axis(results.index)


def check_alike(results: pd.DataFrame, *by: str) -> None:
    """Refuse to pool a method's runs of a task if their conditions differ, other than in `by`."""
    if names := list(differences(results[results["fitted"]], ["task", "calibration", *by])):
        raise CalibkitError(
            f"These runs differ in {some(names)}, so averaging them would mislead. Select one "
            "kind of them, or use compare, which keeps them apart."
        )


def named_apart(results: pd.DataFrame, *by: str) -> pd.DataFrame:
    """The runs, with what differs between them added to their methods' names, for a legend."""
    if (
        "record" not in results
        or (apart := differences(results, ["task", "calibration", *by])).empty
    ):
        return results
    notes = apart.apply(lambda row: ", ".join(f"{name} {row[name]}" for name in apart), axis=1)
    return results.assign(calibration=results["calibration"] + " (" + notes.to_numpy() + ")")
