"""Every calibration method on the same recorded scores."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from calibkit.calibration import METHODS, Evidence, choose
from calibkit.calibration.choice import EVEN_MIX, TAKE_PRIOR
from calibkit.metrics import RESAMPLES, Array, Estimate
from calibkit.results import load_recorded, to_frame

FOUR = ("sst2", "trec", "agnews", "dbpedia")
SKEWED = ("sms_spam", "sst2_negative_85", "agnews_world_70")
WITH_MIX = ("contextual", "prior", "neighbors")
"""The methods that are also recorded with the skewed sets' true mix as their class prior."""

_NEEDS = {
    "random_words": "unlabelled texts",
    "unlabeled": "unlabelled texts",
    "unlabeled_hidden": "hidden states",
    "spare_hidden": "hidden states",
    "spare_labels": "more labels",
    "examples": "examples",
}


def load_leaderboard() -> pd.DataFrame:
    """A row for each run and method. `negative` is SST-2's share of that class, in percent."""
    boards = ("smollm2-360m/leaderboard", "gpt2/leaderboard")
    runs = load_recorded(*boards, calibration=list(METHODS))
    cheap = [name for name in METHODS if name != "hidden"]
    large = load_recorded("smollm2-1.7b/classes", calibration=cheap)
    told = []
    for record in runs[runs["task"].isin(SKEWED)].drop_duplicates("key")["record"]:
        mix = np.bincount(record["gold"]) / len(record["gold"])
        told.append(to_frame([record], WITH_MIX, dict(zip(record["classes"], mix, strict=True))))
    board = pd.concat([runs, large, *told], ignore_index=True)
    negative = board["task"].replace("sst2", "sst2_negative_50").str.extract(r"negative_(\d+)")[0]
    pairs = zip(board["gold"], board["predicted"], strict=True)
    return board.assign(
        model=board["model"].str.rpartition("/")[2],
        calibration=board["calibration"].where(
            board["class_prior"] == "", board["calibration"] + ", told the mix"
        ),
        negative=negative.astype(float),
        macro_f1=[_scores(gold, said, np.ones((1, len(gold))))[1, 0] for gold, said in pairs],
    )


def ranking(board: pd.DataFrame, model: str) -> pd.DataFrame:
    """Each method's three measures in percent, with 95% intervals."""
    rows = {}
    for method, runs in board[board["model"] == model].groupby("calibration", sort=False):
        four, skewed = (estimates(runs[runs["task"].isin(tasks)]) for tasks in (FOUR, SKEWED))
        rows[method] = [
            "{:.1f} ({:.0f} to {:.0f})".format(*(100 * x for x in found[0])) if found else "-"
            for found in (four[:1], skewed[:1], skewed[1:])
        ]
    columns = ["four tasks: accuracy", "skewed: accuracy", "skewed: macro-F1"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns)


def by_task(board: pd.DataFrame, model: str, tasks: Sequence[str]) -> pd.DataFrame:
    """Mean accuracy, a row for each method."""
    runs = board[
        (board["model"] == model) & board["task"].isin(tasks) & (board["class_prior"] == "")
    ]
    table = runs.pivot_table("accuracy", "calibration", "task", sort=False)
    return table[list(tasks)].rename_axis(index=None, columns=None)


def estimates(runs: pd.DataFrame) -> list[Estimate]:
    """Accuracy and macro-F1 over tasks. In each task the bootstrap draws test rows and prompts."""
    random, tasks = np.random.RandomState(0), []

    def weights(count: int) -> Array:
        """The first row counts everything once, and each other row is a resample."""
        drawn = random.multinomial(count, np.full(count, 1 / count), RESAMPLES)
        return np.vstack([np.ones(count), drawn])

    for _, mine in runs.groupby("task"):
        rows, prompts = weights(mine["n"].iloc[0]), weights(len(mine))
        scores = [
            _scores(gold, said, rows) for gold, said in mine[["gold", "predicted"]].to_numpy()
        ]
        tasks.append(np.einsum("pmr,rp->mr", scores, prompts) / len(mine))
    measures = np.mean(tasks, axis=0) if tasks else []
    return [Estimate(found[0], *np.percentile(found[1:], [2.5, 97.5])) for found in measures]


def _scores(gold: Array, said: Array, weights: Array) -> Array:
    """Accuracy and macro-F1, for each row of weights."""
    truth, answer = np.eye(max(gold.max(), said.max()) + 1)[[gold, said]]
    hits, both = weights @ (truth * answer), weights @ (truth + answer)
    f1 = (2 * hits / np.maximum(both, 1)).sum(axis=1) / (both > 0).sum(axis=1)
    return np.array([hits.sum(axis=1) / len(gold), f1])


def needs(evidence: Evidence) -> pd.DataFrame:
    """What each method reads of this evidence, and how many further texts the model scores."""
    rows = {}
    for name in METHODS:
        choose(name).fit(evidence, hidden_states=True)
        used = set(evidence.used)
        further = used & {"content_free", "random_words", "examples", "spare_hidden"}
        rows[name] = {
            "needs": ", ".join(sorted({_NEEDS[one] for one in used & _NEEDS.keys()})) or "-",
            "further texts": sum(len(getattr(evidence, one)) for one in further),
            "assumes an even mix": "yes" if name in EVEN_MIX else "no",
            "takes a class prior": "yes" if name in TAKE_PRIOR else "no",
        }
    return pd.DataFrame.from_dict(rows, orient="index")
