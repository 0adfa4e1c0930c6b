"""Installs and whole notebooks: `make check-release`. The installs test the last commit."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
import tomllib
from contextlib import suppress

import nbformat
import psutil
import pytest

from scripts import refresh_notebooks
from tests import browser
from tests.parts import ROOT, needs

pytestmark = pytest.mark.release


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


MAIN_JOB = [
    *("tests/calibration/test_calibration.py", "tests/models/test_reuse.py"),
    *("tests/tables/test_tables.py", "tests/test_interface.py"),
    "tests/repository/test_docs.py::test_a_pages_commands_run_on_a_tiny_model",
    "tests/models/test_scoring.py::test_every_family_scores_and_generates_as_plain_passes_do",
    "tests/models/test_served.py::test_the_older_reply_shape_gives_the_plain_scores",
]
OWN_TASK = """topics = calibkit.load_task("sample_news")
TASK = calibkit.make_task(topics.train, topics.test[:40], name="mine")"""


@pytest.mark.parametrize(
    "change", ['MODEL = "openai-community/gpt2"', OWN_TASK], ids=["model", "task"]
)
def test_the_first_four_notebooks_follow_their_first_cell(change, mirror, tmp_path):
    """Only the figures of the fixed small prompt and datasets may stay as the task changes."""
    for path in refresh_notebooks.NOTEBOOKS[:4]:
        notebook = nbformat.read(path, 4)
        notebook.cells[1].source = notebook.cells[1].source.replace(
            "\ncheck_", f"\n{change}\ncheck_"
        )
        nbformat.write(notebook, tmp_path / path.name)
        started = time.perf_counter()
        cells = refresh_notebooks.run(tmp_path / path.name, datasets=True, folder=tmp_path).cells
        assert time.perf_counter() - started < 600 and "That did not work" not in str(cells)
        assert "may not hold" in str(cells[1].outputs) and "stderr" not in str(cells)
        for old, new in zip(nbformat.read(path, 4).cells, cells, strict=True):
            fixed = "TASK" in change and re.search("next_token|four|rotated|triangle", old.source)
            if pictures(old) and not fixed:
                assert pictures(new) and pictures(new) != pictures(old), old.source


def pictures(cell):
    """Each figure's description, which holds its numbers and names its model and task."""
    return re.findall(r'(?s)<img src="data:[^"]*" alt="(.*?)"', str(cell.get("outputs")))


def test_a_wheel_and_a_git_url_install_and_run_from_any_folder(tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "env")
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", ROOT)
    programs = tmp_path / "env/bin"
    script = (
        "from calibkit.experiments import load_recorded as r; print(len(r('smollm2-135m/orders')))"
    )
    for source in (*(tmp_path / "dist").glob("*.whl"), f"git+{ROOT.as_uri()}"):
        run(programs / "pip", "install", "--no-compile", "-c", ROOT / "constraints.txt", source)
        flags = ["--seeds", "0", "--test-size", "10", "--json"]
        lines = run(programs / "calibkit", "run", *flags, cwd=tmp_path).splitlines()
        assert [json.loads(line)["calibration"] for line in lines] == ["none", "contextual"]
        assert run(programs / "python", "-c", script, cwd=tmp_path) == "480\n"
        assert list((tmp_path / "env").glob("lib/*/site-packages/calibkit/own_data/report.html"))
        served = [programs / "calibkit", "run", "--base-url", "http://127.0.0.1:1/v1"]
        assert "'.[served]'" in subprocess.run(served, capture_output=True, text=True).stderr
        run(programs / "pip", "uninstall", "--yes", "calibkit")


def test_colabs_copy_of_a_notebook_runs_with_no_repository_around_it(tmp_path):
    commit = run("git", "rev-parse", "HEAD", cwd=ROOT).strip()
    source = {"SERVER_URL": ROOT.parent.as_uri(), "REPOSITORY": ROOT.name, "SHA": commit}
    env = os.environ | {f"GITHUB_{name}": value for name, value in source.items()}
    run(sys.executable, "-m", "docs.book.colab", cwd=ROOT, env=env)
    run(sys.executable, "-m", "venv", tmp_path / "env")
    run(tmp_path / "env/bin/pip", "install", "--no-compile", "ipykernel", "nbclient")
    env["PATH"] = f"{tmp_path / 'env/bin'}{os.pathsep}{env['PATH']}"
    for path in sorted((ROOT / "build/colab/notebooks").glob("*.ipynb")):
        run("jupyter", "execute", shutil.copy(path, tmp_path), cwd=tmp_path, env=env)


def test_the_lowest_versions_do_the_main_job(tmp_path):
    """Every bound in pyproject.toml is installed as it stands, beside today's other packages."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = ("notebooks", "served", "cluster")
    bounds = project["dependencies"] + [
        b for e in extras for b in project["optional-dependencies"][e]
    ]
    run(sys.executable, "-m", "venv", tmp_path / "env")
    tools = ["gguf", "hypothesis", "playwright", "pytest"]
    lowest = [bound.replace(">=", "==") for bound in bounds]
    run(tmp_path / "env/bin/pip", "install", "--no-compile", ROOT, *lowest, *tools)
    run(tmp_path / "env/bin/pytest", "-q", *MAIN_JOB, cwd=ROOT)


@pytest.fixture(scope="module")
def binder(tmp_path_factory):
    """A clone, and the Python of an environment made as Binder makes it."""
    needs(shutil.which("micromamba"), "micromamba")
    folder = tmp_path_factory.mktemp("binder")
    clone, prefix = folder / "clone", folder / "env"
    run("git", "clone", "--quiet", ROOT, clone)
    # repo2docker installs a frozen environment of its own, and only then applies ours.
    frozen = ["python=3.12", "ipykernel=7.0.1", "jupyterlab=4.4.9", "ipywidgets", "pip"]
    channel = ["--override-channels", "--channel", "conda-forge"]
    run("micromamba", "create", "--yes", "--prefix", prefix, *channel, *frozen)
    run("micromamba", "install", "--yes", "--prefix", prefix, "--file", clone / "environment.yml")
    run("micromamba", "run", "--prefix", prefix, "./postBuild", cwd=clone)
    return clone, prefix / "bin/python"


def test_on_binder_a_progress_bar_works_in_a_thread(binder, tmp_path):
    """The Hub's client shows a download's progress in that way."""
    source = """from concurrent.futures import ThreadPoolExecutor
from tqdm.notebook import tqdm
assert ThreadPoolExecutor().submit(lambda: sum(tqdm(range(4)))).result() == 6"""
    cells = [nbformat.v4.new_code_cell(source)]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "bar.ipynb")
    prefix = binder[1].parents[1]
    run("micromamba", "run", "--prefix", prefix, "jupyter", "execute", tmp_path / "bar.ipynb")


def test_on_binder_every_notebook_and_widget_works_within_1_7_gb(binder, tmp_path, monkeypatch):
    """One reader opens the notebooks in turn, with no datasets, and closes none of them."""
    monkeypatch.setenv("CALIBKIT_DATA_MIRROR", str(tmp_path))
    clone, python = binder
    peak, finished = [0], threading.Event()

    def watch(server):
        while not finished.wait(0.2):
            with suppress(psutil.Error):
                family = [server, *server.children(recursive=True)]
                peak.append(sum(process.memory_info().rss for process in family))

    with browser.chromium() as page, browser.jupyterlab(clone, python=python) as (server, address):
        threading.Thread(target=watch, args=[psutil.Process(server.pid)], daemon=True).start()
        try:
            page.goto(address(""))
            browser.expect(
                page.get_by_role("heading", name="learn a task from a few")
            ).to_be_visible()
            for name, uses in browser.WIDGETS.items():
                panels = browser.run_all(page, f"notebooks/{name}.ipynb").locator(".calibkit")
                browser.expect(panels).to_have_count(len(uses))
                for number, use in enumerate(uses):
                    use(browser.Widget(panels.nth(number)), tmp_path)
        finally:
            finished.set()
            page.close()  # an autosave during the server's shutdown can make that hang
            print(f"Peak of the server and its kernels: {max(peak) / 1e9:.2f} GB")
    assert 0.5e9 < max(peak) < 1.7e9
