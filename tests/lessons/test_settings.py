"""The notebooks, run to their end with the tasks that their first cell suggests."""

import re

import nbformat
import pytest

from calibkit.files import data_path
from scripts import refresh_notebooks
from tests.parts import save_tiny

WITH_A_TASK = [
    path for path in refresh_notebooks.NOTEBOOKS if '"TASK = ' in path.read_text("utf-8")
]
TASK_FILE = """template = "Text: {text}\\nTopic: {label}"
labels = ["World", "Sports", "Business", "Technology"]
files = { train = "train.csv", test = "test.csv" }
"""
OWN_ROWS = """news = calibkit.load_task("sample_news")
numbers = {name: n for n, name in enumerate(news.classes)}
train, test = (one.assign(label=one["label"].map(numbers)) for one in (news.train, news.test))
words = dict(enumerate(news.classes))
"""
SETTINGS = [
    'TASK = "trec"',
    pytest.param('TASK = "agnews"', marks=pytest.mark.release),
    pytest.param('TASK = "mine.toml"', marks=pytest.mark.release),
    pytest.param(
        OWN_ROWS + "TASK = calibkit.make_task(train, test, labels=words)",
        marks=pytest.mark.release,
        id="make_task",
    ),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The notebooks share this folder, and so the runs that they have in common."""
    folder = tmp_path_factory.mktemp("notebooks")
    save_tiny(folder / "tiny", "llama", window=2048, layers=1)
    (folder / "mine.toml").write_text(TASK_FILE)
    for split in ("train", "test"):
        rows = data_path("samples", f"news_{split}.csv").read_bytes()
        (folder / f"{split}.csv").write_bytes(rows)
    return folder


def test_six_notebooks_have_a_task():
    assert [path.name[:2] for path in WITH_A_TASK] == ["01", "02", "03", "04", "07", "10"]


@pytest.mark.parametrize("path", WITH_A_TASK, ids=lambda path: path.stem)
@pytest.mark.parametrize("setting", SETTINGS)
def test_a_notebook_runs_to_its_end_with_a_task_of_several_classes(path, setting, folder, mirror):
    notebook = nbformat.read(path, 4)
    first = notebook.cells[1]
    first.source = re.sub(r"(?m)^MODEL = .*", 'MODEL = "tiny"', first.source)
    first.source = re.sub(r"(?m)^TASK = .*", lambda _: setting, first.source)
    nbformat.write(notebook, folder / path.name)
    cells = refresh_notebooks.run(folder / path.name, datasets=True, folder=folder).cells
    assert "may not hold" in str(cells[1].outputs)
    assert "That did not work" not in str(cells)  # which is how a panel reports an error
