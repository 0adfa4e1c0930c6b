"""What nbval does not check: the notebooks' text, and that nbval itself can fail."""

import re
import subprocess
import sys

import nbformat
import pytest

from tests.browser import WIDGETS
from tests.parts import ROOT

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
NUMBER = r"(?<![\w.-])\d+(?:\.\d+)?%?(?![\w-])"


def printed(cell):
    outputs = cell.get("outputs", [])
    return " ".join(out.get("text") or out.get("data", {}).get("text/plain", "") for out in outputs)


def test_every_notebook_has_its_widgets_tried():
    assert [path.stem for path in NOTEBOOKS] == list(WIDGETS)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_each_number_in_the_text_is_printed_by_a_cell_beside_it(path):
    cells = nbformat.read(path, 4).cells
    for place, cell in enumerate(cells):
        if cell.cell_type == "markdown":
            prose = re.sub(r"(?s)\$\$.*?\$\$|\$.*?\$|`.*?`|\]\(.*?\)|\*\*\d\.\*\*", "", cell.source)
            beside = " ".join(map(printed, cells[max(place - 2, 0) : place + 3]))
            assert set(re.findall(NUMBER, prose)) <= set(re.findall(NUMBER, beside)), cell.source


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_each_exercise_has_a_check_and_a_solution_that_holds(path):
    """A solution that does not hold prints why, and nbval compares what it prints."""
    cells = nbformat.read(path, 4).cells[-9:]
    for question, check, solution in zip(cells[::3], cells[1::3], cells[2::3], strict=True):
        assert question.cell_type == "markdown" and check.source.endswith("exercise.check(...)")
        assert "exercise.solution(" in solution.source and solution.execution_count
        assert solution.metadata.jupyter.source_hidden and not solution.outputs


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_committed_outputs_have_described_pictures_and_no_dead_widget(path):
    outputs = [out for cell in nbformat.read(path, 4).cells for out in cell.get("outputs", [])]
    assert "widget-view" not in str(outputs) and "stderr" not in str(outputs)
    for data in (out.data for out in outputs if "image/png" in out.get("data", {})):
        assert len(re.search(r'alt="(.*?)"', data["text/html"], re.DOTALL)[1]) > 40


def test_nbval_fails_on_a_changed_accuracy_but_not_on_a_changed_timing(tmp_path):
    def cell(now, then):
        output = nbformat.v4.new_output("stream", name="stdout", text=then + "\n")
        return nbformat.v4.new_code_cell(f"print({now!r})", outputs=[output], execution_count=1)

    cells = [cell("took 3 seconds", "took 4 seconds"), cell("accuracy 81%", "accuracy 82%")]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "changed.ipynb")
    flags = re.search(r"NBVAL := (.*)", (ROOT / "Makefile").read_text())[1].split()
    command = [sys.executable, "-m", "pytest", "-q", *flags, tmp_path / "changed.ipynb"]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert "1 failed, 1 passed" in output and "accuracy 82%" in output
