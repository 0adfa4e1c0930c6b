import html
import io
import re
import sys
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import nbformat
import openpyxl
import pandas as pd
import pytest
from IPython.core.formatters import DisplayFormatter

import calibkit
from calibkit.lessons import widgets
from calibkit.own_data.panel import TablePanel
from tests import browser
from tests.parts import notebook_cells
from tests.sheets import SHEET, corrections
from tests.table_files import book

USES = list(dict.fromkeys(use for uses in browser.WIDGETS.values() for use in uses))
SETUP = """import calibkit
from calibkit import experiment, load_task
from calibkit.lessons import chart, findings, plots, widgets
from calibkit.lessons.notebook import worked_example
from calibkit.own_data.panel import TablePanel
model, task = calibkit.load_model(), load_task("sample_reviews")
orders = experiment("sst2", seeds=range(10), orders=24)
patterns = experiment("sst2", seeds=0, patterns="all")
prompt = worked_example("sst2", model).prompt"""
MAKERS = {
    "prompt_lab": "widgets.PromptLab(model, task, prompt)",
    "fact_lab": "widgets.PromptLab(model, 'sample_facts')",
    "every_prompt": "widgets.every_prompt(orders, experiment('sst2', seeds=0, formats='all'))",
    "two_orders": "widgets.two_orders(orders)",
    "two_orders_and_no_text": "widgets.two_orders(orders, content_free=True)",
    "triangle": "\n".join(
        [
            "MODEL, SIZE = model.name, 'quick'",
            *notebook_cells("04", "for-widget"),
            notebook_cells("04", "widget")[2],
        ]
    ),
    "shift": "widgets.shift(patterns)",
    "calibrated_threshold": "widgets.calibrated_threshold(patterns)",
    "grid_explorer": "\n".join(notebook_cells("06", "for-exercises", "widget")),
    "mix_explorer": "\n".join(notebook_cells("07", "for-widget", "widget")),
    "moving_answer": "\n".join(notebook_cells("09", "for-widget", "widget")),
    "label_budget": "\n".join(notebook_cells("10", "for-widget", "widget")),
    "table_panel": "TablePanel(model)",
}


def write_notebook(path, cells):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, path)


@pytest.fixture(scope="module")
def first_page():
    with browser.chromium() as page:
        yield page


@pytest.fixture
def page(first_page):
    with first_page.context.browser.new_page(viewport=first_page.viewport_size) as another:
        yield another


@pytest.fixture(scope="module")
def panels(first_page, tmp_path_factory):
    """Every widget, in one notebook with one kernel."""
    folder, page = tmp_path_factory.mktemp("lab"), first_page
    write_notebook(folder / "all.ipynb", [SETUP, *(MAKERS[use.__name__] for use in USES)])
    with browser.jupyterlab(folder) as (_, address):
        page.goto(address("lab"))
        found = browser.run_all(page, "all.ipynb").locator(".calibkit")
        browser.expect(found).to_have_count(len(USES))
        yield found


@pytest.mark.parametrize("use", USES, ids=lambda use: use.__name__)
def test_a_widget_responds_in_a_browser(panels, use, tmp_path):
    use(browser.Widget(panels.nth(USES.index(use))), tmp_path)


def test_on_colab_a_widget_says_which_manager_draws_it(tiny, monkeypatch):
    manager = SimpleNamespace(_installed_url="manager.js")
    colab = SimpleNamespace(enable_custom_widget_manager=lambda: None, _widgets=manager)
    monkeypatch.setitem(sys.modules, "google.colab.output", colab)
    explorable = widgets.shift(calibkit.experiment("sst2", seeds=0, patterns="all"))
    for widget in (explorable, widgets.PromptLab(tiny, "sample_sentiment"), TablePanel(tiny)):
        data, metadata = DisplayFormatter().format(widget)
        view = "application/vnd.jupyter.widget-view+json"
        assert data[view]["model_id"] == widget.model_id and "saved view" in data["text/html"]
        assert metadata[view] == {"colab": {"custom_widget_manager": {"url": "manager.js"}}}


def test_the_table_panel_loses_no_label_in_a_browser(page, tiny_folder, tmp_path):
    rows = [list(SHEET), *SHEET.to_numpy().tolist()]
    (tmp_path / "b.xlsx").write_bytes(book(May=rows, June=rows, Sums=[["=1+1"]]))
    source = f"{SETUP.partition('model, task')[0]}TablePanel(calibkit.load_model({tiny_folder!r}))"
    for name in ("first", "second"):  # each has a kernel of its own
        write_notebook(tmp_path / f"{name}.ipynb", [source])

    def open_sheet(name, button):
        widget.type("Sheet", name)
        browser.expect(widget.element.locator(".summary")).to_contain_text(["b.xlsx has 6"])
        browser.expect(widget.element.locator(".listed")).to_be_hidden()
        widget.press(button)
        browser.expect(widget.beside("run")).to_contain_text(f"b_xlsx_{name}")

    def downloaded(**options):
        return corrections(calibkit.read_table(widget.download(), **options))

    with browser.jupyterlab(tmp_path) as (_, address):
        page.goto(address("lab"))
        panel = browser.run_all(page, "first.ipynb").locator(".calibkit")
        widget = browser.TableWidget(panel, tmp_path)
        widget.upload("b.xlsx", "Choose one with “Sheet”")
        open_sheet("May", "Classify")
        for line, label in ((2, "good"), (52, "good"), (53, "bad")):
            widget.find(line)
            widget.label(line, label)
        widget.label(53, "(no choice)", "Undone.")
        widget.choose("Save as", label=".csv")
        widget.choose("Calibration method", label="contextual")
        assert downloaded() == {0: "good", 50: "good"}
        widget.press("Diagnose")
        browser.expect(widget.beside("run")).to_contain_text("Download b_May_report.html")
        open_sheet("June", "Classify")
        assert downloaded(sheet="June") == {}

        (tmp_path / "b.xlsx").write_bytes(
            book(May=[rows[0], ["a new film", ""], *rows[1:]], June=rows, Sums=[["=1+1"]])
        )
        panel = browser.run_all(page, "second.ipynb").locator(".calibkit")
        widget = browser.TableWidget(panel, tmp_path)
        widget.upload("b.xlsx", "b.xlsx has 60 rows")  # June, which was the last to be worked on
        open_sheet("May", "Continue")
        browser.expect(panel.locator(".kept")).to_contain_text("2 labels chosen here")
        widget.choose("Save as", label=".xlsx")
        assert downloaded(sheet="May") == {1: "good", 51: "good"}
    assert openpyxl.load_workbook(tmp_path / "b_May_classified.xlsx")["Sums"]["A1"].value == "=1+1"


@pytest.mark.parametrize(
    "make, control",
    [
        *((widgets.PromptLab, name) for name in ("text", "words", "template", "content_free")),
        (partial(widgets.PromptLab, task="sample_facts"), "text"),
        *((TablePanel, name) for name in ("file", "sheet", "encoding", "delimiter")),
    ],
)
def test_odd_text_gives_a_sentence_or_a_result_and_the_control_lives_on(tiny, make, control):
    panel = make(tiny)
    first, start = panel.view.text, panel.controls[control].value
    for text in ("word " * 9999, browser.MARKUP + ", 日本", "same, same", ",", "", "{label}"):
        panel.controls[control].value = text
        assert panel.view.text and "did not work" not in panel.view.text
        assert "<b>$" not in panel.output.value and not panel.status.value
    panel.controls[control].value = start
    assert panel.view.text == first


PAIRS = pd.DataFrame({"a": [*"uvwxyz"], "b": [*"123456"], "label": ["yes", "no"] * 3})


@pytest.mark.parametrize(
    "task",
    [
        "sample_sentiment",
        "sample_facts",
        calibkit.make_task(
            PAIRS,
            PAIRS.assign(a=PAIRS["a"] + "!"),
            template="{a} or {b}? {label}",
            instruction="Say 'it'.",
        ),
    ],
)
def test_the_labs_python_gives_its_accuracies_and_answers_and_sets_one_name(tiny, task, capsys):
    lab = widgets.PromptLab(tiny, task)
    lab.controls["format"].index = len(lab.controls["format"].options) - 1
    lab.controls["content_free"].value = "it's | \\"
    lab.score.click()
    code = html.unescape(re.search(r'(?s)<pre class="python".*?>(.*?)</pre>', lab.output.value)[1])
    names = {}
    exec(code, names)
    assert code == lab.copy.text and names.keys() == {"__builtins__", "try_the_lab_prompt"}
    printed = re.findall(r": (\d+%) right; the input gets (.*)", capsys.readouterr().out)
    accuracies, answers = zip(*printed, strict=True)
    assert "{} uncalibrated, {} calibrated".format(*answers) in lab.view.text
    tries = pd.read_html(io.StringIO(lab.output.value), match="content-free")[0]
    assert tuple(tries.loc[0, ["before", "after"]]) == accuracies


def boxes(lab):
    return {name: control.value for name, control in lab.controls.items()}


def test_the_lab_keeps_what_was_typed_when_the_task_changes(tiny):
    lab = widgets.PromptLab(tiny)
    typed = {
        "text": "Mine.",
        "content_free": "nil",
        "template": "{text} = {label}",
        "words": "x, y",
    }
    for name, value in typed.items():
        lab.controls[name].value = value
    lab.controls["examples"].children[0].children[0].value = "My example."
    before = boxes(lab)
    lab.controls["task"].value = "sample_news"
    assert "Article: Mine." in lab.view.prompt and lab.controls["content_free"].value == "nil"
    assert "still under: Content-free input, Input." in lab.view.text
    lab.controls["task"].value = "sample_reviews"
    assert boxes(lab) == before and "My example. = " in lab.view.prompt


def test_a_typed_template_becomes_a_format_when_another_is_chosen(tiny):
    lab = widgets.PromptLab(tiny)
    lab.controls["template"].value, lab.controls["instruction"].value = "{text} = {label}", "Go."
    lab.controls["format"].index = 2
    assert lab.view.prompt.startswith("Go.\n\nReview:") and lab.view.prompt.endswith("Answer:")
    lab.controls["format"].index = len(lab.controls["format"].options) - 1
    assert lab.controls["template"].value == "{text} = {label}" and lab.view.prompt.endswith("=")


def test_a_past_try_comes_back_and_so_does_the_unscored_prompt_that_it_replaced(tiny):
    lab = widgets.PromptLab(tiny, text="Mine.")
    first, scored = boxes(lab), lab.view.text
    lab.controls["task"].value = "sample_news"
    lab.controls["instruction"].value = "Not scored yet."
    second = boxes(lab)
    lab.earlier.index = 1
    assert boxes(lab) == first and lab.view.text == scored
    lab.earlier.index = 2
    assert boxes(lab) == second


def test_the_lab_explains_an_empty_answer_and_counts_one_in_the_singular(tiny, monkeypatch):
    monkeypatch.setattr(tiny, "generate", lambda texts, rules, most: [["", "x"]] * len(texts))
    task = calibkit.load_task("sample_facts")
    said = widgets.PromptLab(tiny, replace(task, test=task.test[:1])).view.text
    assert "Of 1 test row," in said and "1 answer flipped" in said and "An empty answer" in said


def test_a_prompt_that_is_too_long_is_explained_by_the_labs_controls(tiny):
    lab = widgets.PromptLab(tiny)
    lab.controls["instruction"].value = "é" * 600
    assert lab.view.text == "The prompt is too long for the model. Remove an example."
