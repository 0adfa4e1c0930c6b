"""Say what a sweep's runs are, for the title of a table or a figure."""

import pandas as pd

from calibkit.errors import CalibkitError, counted, some
from calibkit.names import model_name, task_name


def pair_of(results: pd.DataFrame) -> tuple[str, str]:
    """Choose a baseline and a method to compare: none and contextual, or else the first two."""
    usual = {"none": 0, "contextual": 1}
    names = sorted(results["calibration"].unique(), key=lambda name: usual.get(name, 2))
    if len(names) < 2:
        raise CalibkitError(f"These results have only {some(names)}. Add a method to compare with.")
    return names[0], names[1]


def source_of(table: pd.DataFrame) -> str:
    """Name the models, the tasks and the number of runs with results behind a table."""
    if "key" not in table:
        return str(table.attrs.get("source", ""))
    table = table[table["fitted"]]
    models = list(dict.fromkeys(map(model_name, table["model"])))
    tasks, rows = [task_name(one) for one in table["task"].unique()], table["n"].unique()
    named = some(tasks) if len(tasks) <= 4 else f"{len(tasks)} tasks"
    size = f"{rows[0]}" if len(rows) == 1 else f"up to {rows.max()}"
    return (
        f"{some(models)} on {named}: {counted(table['key'].nunique(), 'run')} of {size} test rows"
    )
