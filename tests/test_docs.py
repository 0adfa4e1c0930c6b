import re
import shlex
import shutil

import pytest
import typer

from calibkit import cli, load_task
from tests.parts import ROOT

PAGES = ["interface", "own-data", "methods", "models"]


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in PAGES)])
def test_a_pages_python_runs(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "data/samples", tmp_path / "data/samples")
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"(?s)```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"))
    assert blocks
    exec("\n".join(blocks), {})


def all_pages():
    paths = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    return {path: path.read_text(encoding="utf-8") for path in paths}


def test_each_documented_command_parses_and_each_flag_is_documented():
    text, commands = "".join(all_pages().values()), typer.main.get_command(cli.app).commands
    lines = re.findall(r"(?m)^calibkit (?:run|classify|diagnose) .*", text.replace("\\\n", ""))
    assert len(lines) > 10
    for _, name, *words in (shlex.split(line, comments=True) for line in lines):
        commands[name].make_context(name, words)
    flags = {flag for one in commands.values() for p in one.params for flag in p.opts}
    assert not [flag for flag in flags if flag.startswith("--") and f"`{flag}" not in text]


def test_the_documented_task_file_loads(tmp_path):
    (source,) = re.findall(r"(?s)```toml\n(.*?)```", all_pages()[ROOT / "docs/formats.md"])
    (tmp_path / "teams.toml").write_text(source)
    for split in ("train", "test"):
        (tmp_path / f"{split}.csv").write_text("text,label\nPay,billing\nCrash,tech\n")
    assert load_task(tmp_path / "teams.toml").classes == ["billing", "tech"]


def test_each_link_between_pages_leads_somewhere():
    pages = all_pages()
    for path, text in pages.items():
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = (path.parent / file).resolve() if file else path
            headings = re.findall(r"(?m)^#+ (.*)", pages.get(target, ""))
            anchors = [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]
            assert target.exists() and anchor in ["", *anchors], (path, file, anchor)
