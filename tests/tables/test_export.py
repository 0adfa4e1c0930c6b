"""`export`: what it writes, and which files it spares."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from calibkit import CalibkitError, choose, compare, experiment, read_table, sweep
from calibkit.files import data_path
from calibkit.tables import export
from tests.parts import ROOT

TABLE = pd.DataFrame({"task": ["a", "b"], "mean": [0.5, 0.75]})
OUTPUTS = sorted((ROOT / "tests/data").glob("output_v*.csv"))
OUTPUTS += sorted((ROOT / "tests/data/output_v1").iterdir())


def body_of(path):
    lines = path.read_text("utf-8").partition("\\midrule\n")[2].splitlines()[:-2]
    return [line.removesuffix(r" \\").split(" & ") for line in lines]


@pytest.mark.parametrize("output", OUTPUTS, ids=lambda path: path.name)
def test_an_output_of_classify_is_never_replaced(output, tmp_path):
    path = shutil.copy(output, tmp_path)
    with pytest.raises(CalibkitError, match="is an output of classify"):
        export(TABLE, path)
    assert (tmp_path / output.name).read_bytes() == output.read_bytes()


@pytest.mark.parametrize(
    "around", ["\\begin{document}\n{}", "{}\\caption{Mine}", "% mine\n{}", "{}and{}", "Words"]
)
def test_a_latex_file_that_holds_more_than_a_table_is_never_replaced(around, tmp_path):
    export(TABLE, path := tmp_path / "paper.tex")
    path.write_text(content := around.replace("{}", path.read_text()))
    with pytest.raises(CalibkitError, match="holds more than a table"):
        export(TABLE, path)
    assert path.read_text() == content


@pytest.mark.parametrize("ending", ["tex", "csv", "tsv", "xlsx", "jsonl"])
def test_an_exported_table_is_replaced(ending, tmp_path):
    export(TABLE, path := tmp_path / f"table.{ending}")
    export(TABLE[:1].assign(task="new"), path)
    assert (body_of(path) if ending == "tex" else read_table(path, header=True).values)[0][
        0
    ] == "new"


@pytest.mark.parametrize("ending", ["csv", "xlsx", "jsonl"])
def test_the_results_of_a_sweep_and_of_choose_keep_their_lists(tiny, ending, tmp_path):
    runs = sweep("sample_sentiment", model=tiny, seeds=0, test_size=3)
    questions = read_table(data_path("samples", "choices.csv"))[:2]
    for results in (runs, choose(questions, tiny, progress=False)):
        export(results, path := tmp_path / f"table.{ending}")
        found = read_table(path, header=True)
        assert list(found) == [name for name in results if name != "record"]
        for cell, proba in zip(found["proba"], results["proba"], strict=True):
            assert np.ravel(json.loads(cell)).tolist() == proba.ravel().tolist()
        with pytest.raises(CalibkitError, match=r"holds lists.*Select the columns"):
            export(results, tmp_path / "table.tex")


def test_a_list_that_a_workbooks_cell_would_cut_is_refused(tmp_path):
    with pytest.raises(CalibkitError, match="characters in a cell"):
        export(pd.DataFrame({"gold": [np.arange(10_000)]}), tmp_path / "table.xlsx")


def test_an_index_is_written_unless_it_only_counts_the_rows(tmp_path):
    for index, columns in (([0, 1], []), ([0, 4], ["index"]), (range(0, 8, 4), ["index"])):
        export(TABLE.set_axis(index), tmp_path / "table.csv")
        found = read_table(tmp_path / "table.csv", header=True)
        assert list(found) == [*columns, "task", "mean"]
    assert list(found["index"]) == ["0", "4"]


def test_a_latex_column_has_one_number_of_places_and_no_interval_ends_at_a_rounded_zero(tmp_path):
    columns = {
        "mixed": pd.Series([1, 0.25], dtype=object),
        "single": np.array([0.5, 1 / 3], dtype=np.float32),
        "nullable": pd.array([2, 0.5], dtype="Float64"),
        "low": [0, 0.0004],
        "high": [-0.00002, 0.25],
    }
    export(pd.DataFrame(columns), tmp_path / "table.tex")
    assert body_of(tmp_path / "table.tex") == [
        ["1.00", "0.500", "2.0", "0.0000", "-0.00002"],
        ["0.25", "0.333", "0.5", "0.0004", "0.25000"],
    ]


def test_the_papers_layout_keeps_each_metric_and_refuses_two_figures_for_one_cell(tmp_path):
    runs, path = experiment("trec"), tmp_path / "table.tex"
    tables = {name: compare(runs, metric=name) for name in ("accuracy", "macro_f1")}
    export(pd.concat(tables.values()), path, layout="paper")
    for row, (name, table) in zip(body_of(path), tables.items(), strict=True):
        assert row[2] == name.replace("_", r"\_")
        assert [cell[1:].partition("_")[0] for cell in row[3:]] == [
            f"{100 * mean:.1f}" for mean in table["mean"]
        ]
    halves = [compare(runs[(runs["seed"] < 2) == first]) for first in (True, False)]
    with pytest.raises(CalibkitError, match="several rows for one cell"):
        export(pd.concat(halves), path, layout="paper")
