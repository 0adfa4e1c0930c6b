"""The scorecard: each of the paper's claims, measured on the recorded sweeps."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from calibkit import findings, metrics
from calibkit.metrics import Estimate
from calibkit.results import load_recorded

MODEL = "SmolLM2-135M"
"""The model of the recorded experiments other than the grid."""


class Claim(NamedTuple):
    """It holds if the whole interval lies beyond `bar`: above it, or with `below`, below it."""

    claim: str
    measure: str
    estimate: Estimate
    bar: float = 0
    below: bool = False
    model: str = MODEL

    @property
    def verdict(self) -> str:
        if self.estimate.low <= self.bar <= self.estimate.high or np.isnan(self.estimate.low):
            return "unclear"
        return "holds" if (self.estimate.high < self.bar) == self.below else "fails"


def scorecard(grid: pd.DataFrame) -> pd.DataFrame:
    """Our figure for each claim, with a 95% interval over the units that its measure names."""
    claims = [*_sensitivity(grid), *_biases(grid), *_calibration(grid)]
    rows = [
        (
            c.claim,
            c.model,
            c.measure,
            c.estimate.points(),
            f"{'below' if c.below else 'above'} {100 * c.bar:.0f}",
            c.verdict,
        )
        for c in claims
    ]
    return pd.DataFrame(rows, columns=["claim", "model", "measure", "ours", "bar", "verdict"])


def _uncalibrated(name: str) -> pd.DataFrame:
    return load_recorded(f"smollm2-135m/{name}", calibration="none")


def _sensitivity(grid: pd.DataFrame) -> Iterator[Claim]:
    for varied in ("orders", "formats"):
        ranges = _uncalibrated(varied).groupby("seed")["accuracy"].agg(np.ptp)
        measure = f"SST-2, best minus worst of the {varied}; over example sets"
        yield Claim(f"Accuracy swings across {varied}", measure, metrics.mean(ranges), 0.1)
    most = grid[(grid["model"] == MODEL) & (grid["shots"] == 16) & (grid["calibration"] == "none")]
    ranges = most.groupby("task")["accuracy"].agg(np.ptp).dropna()
    measure = "16 shots, best minus worst example set; over tasks"
    yield Claim("More shots leave a spread", measure, metrics.mean(ranges), 0.05)


def _biases(grid: pd.DataFrame) -> Iterator[Claim]:
    found = findings.three_biases("smollm2-135m")
    gap = "Positive answers, {} minus {}; over example sets".format
    yield Claim("Answers follow the majority label", gap("PPPP", "NNNN"), found["majority label"])
    yield Claim("Answers follow the last label", gap("NPPP", "PPPN"), found["recency"])
    for shots, dbpedia in _uncalibrated("label_words").groupby("shots"):
        words = findings.label_words(dbpedia)
        r = metrics.correlation(np.log(words["per million words"]), words["share of predictions"])
        measure = f"DBPedia, {shots} shots, 100 times r with log frequency; over words"
        yield Claim("Common words are predicted more", measure, r)
    lama = grid[(grid["task"] == "lama") & (grid["shots"] == 4) & (grid["calibration"] == "none")]
    for model, mine in lama.groupby("model"):
        excess = findings.copying(mine).pivot_table("excess", "relation", "position")
        measure = "LAMA, 4 shots, copies beyond those that are right; over relations"
        yield Claim(
            "Answers copy the examples", measure, metrics.mean(excess["any"]), model=str(model)
        )
        late = metrics.mean(excess["4"] - excess["1"])
        measure = "The same, fourth example minus first; over relations"
        yield Claim("Late examples are copied more", measure, late, model=str(model))


def _calibration(grid: pd.DataFrame) -> Iterator[Claim]:
    claims = {
        "mean": "raises the mean",
        "worst": "raises the worst case",
        "std": "narrows the spread",
    }
    for statistic, claim in claims.items():
        cells = findings.gains(grid if statistic == "mean" else grid[grid["shots"] > 0], statistic)
        for model, mine in cells.groupby("model"):
            change = metrics.mean(mine.groupby("task")["gain"].mean())
            measure = f"Change in {statistic} accuracy, averaged over shots; over tasks"
            yield Claim(f"Calibration {claim}", measure, change, 0, statistic == "std", str(model))
    agnews = findings.oracle(grid[(grid["model"] == MODEL) & (grid["task"] == "agnews")])
    accuracy = agnews.pivot(index="key", columns="calibration", values="accuracy")
    lead = metrics.mean(accuracy["oracle"] - accuracy["contextual"])
    measure = "AGNews, oracle minus contextual; over prompts"
    yield Claim("An oracle is little better", measure, lead, 0.05, below=True)
