"""Installing: the check of Python and the platform, and the notebooks that Colab opens."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
import requests
import yaml

from docs.book import colab
from scripts.check_python import NEWEST, OLDEST, platform_fault, python_fault
from tests.browser import jupyterlab
from tests.parts import ROOT


@pytest.mark.parametrize(
    "platform, cause",
    [
        (("Darwin", "x86_64", "15.1"), "Intel Macs"),
        (("Darwin", "arm64", "13.6.1"), "macOS 14 or later"),
        (("Windows", "arm64", ""), "not built for Windows on arm64"),
        (("Linux", "x86_64", "2.17"), "glibc 2.28"),
        (("Darwin", "arm64", "14.0"), None),
        (("Windows", "amd64", ""), None),
        (("Linux", "aarch64", "2.28"), None),
    ],
)
def test_a_platform_without_a_wheel_is_named(platform, cause):
    found = platform_fault(*platform)
    assert cause in found and "Binder or Colab" in found if cause else found is None


def test_the_range_of_pythons_is_checked_and_stated():
    assert [bool(python_fault((3, n), "")) for n in (10, 11, 14, 15)] == [True, False, False, True]
    for page in ("README.md", "docs/running.md"):
        assert "Python {}.{} to {}.{}".format(*OLDEST, *NEWEST) in (ROOT / page).read_text("utf-8")
    assert "torch==2.13.0" in (ROOT / "constraints.txt").read_text(), (
        "check the wheels' range again"
    )


def test_make_stops_before_it_installs_and_names_an_environment_of_an_old_python(tmp_path):
    """A real Python, which says at its start that it is 3.9."""
    for name in ("Makefile", "pyproject.toml", "constraints.txt", "scripts/check_python.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.version_info = (3, 9, 0)")

    def make():
        env = os.environ | {"PYTHONPATH": str(tmp_path), "PIP_NO_INDEX": "1"}
        command = ["make", "lab", f"PYTHON={sys.executable}"]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stderr

    assert "needs Python 3.11 to 3.14, and this is 3.9" in make()
    assert not (tmp_path / ".venv").exists()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / ".venv"], check=True)
    assert ".venv was made with Python 3.9. Delete the folder .venv" in make()


def powershell_lines():
    page = (ROOT / "docs/running.md").read_text("utf-8")
    return re.search(r"(?s)```powershell\n(.*?)```", page)[1].splitlines()


def test_powershell_is_told_to_run_each_path():
    assert all(line.startswith(("py ", '& "')) for line in powershell_lines())


def test_every_link_of_a_notebook_opens_under_the_windows_command(tmp_path):
    for folder in ("docs", "notebooks"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    flags = shlex.split(powershell_lines()[-1].partition(" lab ")[2])
    texts = "".join(path.read_text("utf-8") for path in (ROOT / "notebooks").glob("*.ipynb"))
    pages = set(re.findall(r"\]\(\.\./([^)#]+)", texts))
    assert "docs/running.md" in pages
    with jupyterlab(tmp_path, *flags) as (_, address):
        for page in pages:
            assert requests.get(address(f"api/contents/{page}")).status_code == 200, page
        assert "01_in_context_learning" in requests.get(address("")).url


def test_the_workflow_publishes_each_notebook_with_an_install_cell(tmp_path):
    def git(*words):
        return subprocess.check_output(["git", *words], cwd=clone, text=True)

    clone, fork = tmp_path / "clone", tmp_path / "fork.git"
    for folder in ("docs/book", "notebooks"):
        shutil.copytree(ROOT / folder, clone / folder)
    git("init", "--quiet", "--bare", fork)
    git("init", "--quiet")
    git("remote", "add", "origin", fork)
    git("add", ".")
    git("-c", "user.name=test", "-c", "user.email=", "commit", "--quiet", "--message", "First")
    (clone / ".venv").symlink_to(Path(sys.prefix))

    steps = yaml.safe_load((ROOT / ".github/workflows/site.yml").read_text())["jobs"]["publish"]
    (script,) = (step["run"] for step in steps["steps"] if "colab" in step.get("run", ""))
    env = {"GITHUB_SERVER_URL": "https://host.test", "GITHUB_REPOSITORY": "a/b", "GITHUB_SHA": "c0"}
    subprocess.run(["bash", "-ec", script], cwd=clone, env=os.environ | env, check=True)
    for path in (ROOT / "notebooks").glob("*.ipynb"):
        text = git("--git-dir", fork, "show", f"{colab.BRANCH}:notebooks/{path.name}")
        first, *rest = nbformat.reads(text, 4).cells
        assert re.search(r"(?m)^%pip install .* git\+https://host.test/a/b@c0$", first.source)
        assert rest == nbformat.read(path, 4).cells
