"""The paper's published accuracies, which tables set beside a user's own."""

import pandas as pd

from calibkit.errors import unknown
from calibkit.files import data_path


def published(model: str | None = None) -> pd.DataFrame:
    """Load the paper's "mean" and "spread", from 0 to 1, for one of its models or for all.

    "caveat" says why a figure does not compare with our runs, and is otherwise empty.
    """
    table = pd.read_csv(data_path("paper", "table1.csv"), keep_default_na=False)
    table = table.rename(columns={"method": "calibration", "std": "spread"})
    table[["mean", "spread"]] /= 100
    if model is not None and model not in set(table["model"]):
        raise unknown("model of the paper,", model, table["model"].unique())
    return table if model is None else table[table["model"] == model]


def beside_paper(table: pd.DataFrame, model: str, scale: float = 1) -> pd.DataFrame:
    """Add the figures of one of the paper's models to a table, in columns that name that model."""
    cell = ["task", "shots", "calibration"]
    theirs = table[cell].merge(published(model), "left", cell).set_axis(table.index)
    figures = (scale * theirs[["mean", "spread"]]).round(3).add_prefix(f"paper's {model} ")
    return pd.concat([table, figures, theirs["caveat"].fillna("")], axis=1)


def footnotes(caveats: "pd.Series[str]") -> list[str]:
    """Explain the dagger that marks some of the paper's figures."""
    return [f"† Not comparable, since {one}." for one in caveats.dropna().unique() if one]
