"""Read results files, and join what several of them hold of the same run."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable

import pandas as pd

from calibkit.calibration import METHODS, ClassPrior
from calibkit.errors import CalibkitError
from calibkit.experiments.results import BOTH, Comparison, Methods, several, without_leaks
from calibkit.experiments.store import Record, read_records
from calibkit.files import PathLike


def load_results(
    path: PathLike | Iterable[PathLike],
    *,
    calibration: Methods = BOTH,
    class_prior: ClassPrior | None = None,
) -> pd.DataFrame:
    """Read stored sweeps. No model is needed, so new methods can be tried on the stored scores.

    Parameters
    ----------
    path : str, path or list of them
        One or more files that `sweep` wrote, in any order. A run that is in several counts once,
        with all the answers that any of them has.
    calibration, class_prior
        As in `sweep`. A function is run on the stored scores. `calibration` may name stored answers
        too: an estimator's by its name, and those of your method `mine` as "own mine". If it is
        left out, each estimator is there as it was last run.

    Returns
    -------
    DataFrame
        As `sweep` returns it.

    Examples
    --------
    >>> _ = calibkit.sweep("sample_sentiment", seeds=0, test_size=12, out="runs.jsonl")
    >>> calibkit.load_results("runs.jsonl", calibration=["none", "batch"])["calibration"].tolist()
    ['none', 'batch']
    """
    runs = _copies_of_runs([path] if isinstance(path, str | os.PathLike) else list(path))
    records = [record for copies in runs for record in copies]
    if calibration is BOTH:
        names = [name for record in records for name in record.get("estimators", {})]
    else:
        stored = list({name for record in records for name in _answers(record)} - set(METHODS))
        names = [one for one in several(calibration) if one in stored]
    methods = [one for one in several(calibration) if one not in names]
    sizes = Counter(one["fingerprint"] for record in records for one in _answers(record).values())
    comparison = Comparison(methods, class_prior, dict.fromkeys(names))
    return comparison.frame(_joined(copies, comparison.estimators, sizes) for copies in runs)


def _copies_of_runs(paths: list[PathLike]) -> list[list[Record]]:
    """List each run's records: the last one in each file that has the run."""
    if not paths:
        raise CalibkitError("Name at least one results file.")
    runs = defaultdict(list)
    for path in sorted(paths, key=os.fspath):
        for key, record in {one["key"]: one for one in read_records(path)[0]}.items():
            runs[key].append(record)
    return [
        [without_leaks(one, max(r.get("passed_over", []) for r in copies)) for one in copies]
        for copies in runs.values()
    ]


def _answers(record: Record) -> dict[str, Record]:
    """Give the stored answers of the user's estimators and methods, each with its trial's mark."""
    # Without a mark, nothing says that two runs had the same function, so each is its own trial.
    trials = defaultdict(lambda: record["key"][:8], record.get("trials", {}))
    own = {
        entry: {"fingerprint": trials[entry], "predictions": answers}
        for entry, answers in record.get("predictions", {}).items()
        if entry.startswith("own ")
    }
    return own | dict(record.get("estimators", {}))


def _joined(copies: list[Record], names: Iterable[str], sizes: Counter[str]) -> Record:
    """Join the records of one run. Equal answers from several trials count for the largest."""
    record = {key: value for one in copies for key, value in one.items()}
    if "predictions" in record:
        record["predictions"] = {
            k: v for one in copies for k, v in one.get("predictions", {}).items()
        }
    for name in names:
        found = [_answers(one)[name] for one in copies if name in _answers(one)]
        if len({str(one["predictions"]) for one in found}) > 1:
            raise CalibkitError(
                f"These files have different answers of {name!r} for the same run. Load them one "
                "at a time, or name the methods that you want in `calibration`."
            )
        if found:
            largest = max(found, key=lambda one: (sizes[one["fingerprint"]], one["fingerprint"]))
            record["estimators"] = record.get("estimators", {}) | {name: largest}
    return record
