import os
import shlex

import nbformat
import pytest

import calibkit
from calibkit import widgets
from calibkit.widgets.own_table import TablePanel
from tests import browser

USES = [use for uses in browser.WIDGETS.values() for use in uses]
MAKERS = {
    "grid_explorer": "widgets.grid_explorer(paper.load_grid())",
    "mix_explorer": "widgets.mix_explorer(findings.load_leaderboard())",
    "table_panel": "TablePanel(model)",
}


@pytest.fixture(scope="module")
def panels(tmp_path_factory):
    """Every widget, in one notebook with one kernel."""
    folder = tmp_path_factory.mktemp("lab")
    cells = [
        "import calibkit\nfrom calibkit import findings, paper, widgets\n"
        "from calibkit.widgets.own_table import TablePanel\nmodel = calibkit.load_model()",
        *(MAKERS.get(use.__name__, f"widgets.{use.__name__}(model)") for use in USES),
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, folder / "all.ipynb")
    with browser.chromium() as page, browser.jupyterlab(folder) as (_, address):
        page.goto(address("lab"))
        found = browser.run_all(page, "all.ipynb").locator(".calibkit")
        browser.expect(found).to_have_count(len(USES))
        yield found


@pytest.mark.parametrize("use", USES, ids=lambda use: use.__name__)
def test_a_widget_responds_in_a_browser(panels, use, tmp_path):
    use(browser.Widget(panels.nth(USES.index(use))), tmp_path)


def test_every_widget_is_tried_in_the_browser():
    assert {use.__name__ for use in USES} == {*widgets.__all__, "table_panel"}


@pytest.mark.parametrize(
    "make, control",
    [
        (widgets.prompt_explorer, "text"),
        (widgets.prompt_explorer, "words"),
        (widgets.example_explorer, "words"),
        (widgets.calibration_explorer, "text"),
        (widgets.fact_explorer, "subject"),
        (TablePanel, "file"),
        (TablePanel, "sheet"),
    ],
)
def test_odd_text_gives_a_sentence_or_a_result_and_the_control_lives_on(tiny, make, control):
    panel = make(tiny)
    first, start = panel.view.text, panel.controls[control].value
    for text in ("word " * 9999, browser.MARKUP + ", 日本", "same, same", ",", "", "{label}"):
        panel.controls[control].value = text
        assert panel.view.text and "did not work" not in panel.view.text
        assert "<b>" not in panel.output.value and not panel.status.value
    panel.controls[control].value = start
    assert panel.view.text == first


def test_the_printed_command_and_python_do_what_the_widget_did(tiny, command, tmp_path):
    (tmp_path / "my rows.csv").write_text("text,label\nOne,0\nTwo,1\nThree,\n")
    panel = TablePanel(tiny)
    panel.controls["file"].value, panel.controls["labels"].value = (
        "my rows.csv",
        "0=bad,1=it's good",
    )
    panel.buttons["Classify"].click()
    name, lines = "my rows_classified.csv", panel.view.prompt.splitlines()
    expected = calibkit.read_table(os.path.join(panel._folder.name, name))
    for run in (lambda: command(*shlex.split(lines[-4])[1:]), lambda: exec(lines[-1])):
        run()
        table = calibkit.read_table(name)
        assert list(table["p_1"].astype(float)) == pytest.approx(
            list(expected["p_1"].astype(float)), abs=1e-4
        )
        os.remove(name)
