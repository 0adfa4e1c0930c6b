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
    assert cells[-1].source.count("<details>") == 3
    for place, cell in enumerate(cells):
        if cell.cell_type == "markdown":
            prose = re.sub(r"(?s)```.*?```|`.*?`|\]\(.*?\)|\*\*\d\.\*\*", "", cell.source)
            beside = " ".join(map(printed, cells[max(place - 2, 0) : place + 3]))
            assert set(re.findall(NUMBER, prose)) <= set(re.findall(NUMBER, beside)), cell.source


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
