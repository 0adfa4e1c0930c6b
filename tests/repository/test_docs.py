import json
import re
import shlex
import shutil
from collections import Counter
from importlib import import_module
from itertools import dropwhile

import pytest
import typer

import calibkit
from calibkit import cli, load_task, read_table
from calibkit.tables import write_table
from calibkit.tasks.download import fetch
from scripts.multiple_choice import COMMONSENSE_QA
from tests.parts import ROOT, save_tiny

PAGES = ["interface", "comparing", "choices", "own-data", "methods", "models", "development"]


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in PAGES)])
def test_a_pages_python_runs(page, tmp_path, monkeypatch):
    for folder in ("data/samples", "data/harness"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"(?s)```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"))
    assert blocks
    exec("\n".join(blocks), {})


def test_the_readmes_call_reads_the_start_of_the_published_file(mirror, tmp_path, monkeypatch):
    published = fetch(*COMMONSENSE_QA).read_bytes().splitlines(keepends=True)
    (tmp_path / "dev_rand_split.jsonl").write_bytes(b"".join(published[:5]))
    monkeypatch.chdir(tmp_path)
    (call,) = re.findall(r"`(calibkit\.choose\(.*?)`", all_pages()[ROOT / "README.md"])
    answers = eval(call, {"calibkit": calibkit}).query("calibration == 'none'")
    assert list(answers["answer"]) == [json.loads(line)["answerKey"] for line in published[:5]]


def all_pages():
    paths = [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]
    return {path: path.read_text(encoding="utf-8") for path in paths}


def commands_in(text):
    """The words of each command in a shell block, and of each that the prose quotes with flags."""
    blocks = "".join(re.findall(r"(?s)```sh\n(.*?)```", text)).replace("\\\n", "")
    quoted = re.findall(r"`((?:calibkit|make|python|scripts/)[^`\n]* [^`\n]*)`", text)
    lines = blocks.splitlines() + [line for line in quoted if line != "calibkit run"]
    for words in (shlex.split(line, comments=True) for line in lines):
        words = list(dropwhile(lambda word: re.match(r"\w+=|(.*/)?python$", word), words))
        if words[:1] == ["-m"] and words[1].startswith("scripts."):
            words[:2] = [words[1].replace(".", "/") + ".py"]
        if words:
            yield words


def test_each_documented_command_parses_whole_and_each_flag_is_documented():
    text, commands = "".join(all_pages().values()), typer.main.get_command(cli.app).commands
    targets, parsed = re.findall(r"(?m)^([\w.-]+):", (ROOT / "Makefile").read_text()), Counter()
    for program, *words in commands_in(text):
        if program == "calibkit":
            commands[words[0]].make_context(words[0], words[1:])
        elif program == "make":
            assert {word for word in words if not re.search("^-|=", word)} <= set(targets), words
        elif program.startswith("scripts/"):
            script = typer.Typer()
            script.command()(import_module(program[:-3].replace("/", ".")).main)
            typer.main.get_command(script).make_context(program, words)
        parsed[program.partition("/")[0]] += 1
    assert parsed["calibkit"] > 10 and parsed["make"] > 5 and parsed["scripts"] > 1
    flags = {flag for one in commands.values() for p in one.params for flag in p.opts}
    assert not [flag for flag in flags if flag.startswith("--") and f"`{flag}" not in text]


@pytest.mark.parametrize("page", ["README.md", "docs/own-data.md"])
def test_a_pages_commands_run_on_a_tiny_model(page, command, tmp_path, tmp_path_factory):
    model = save_tiny(tmp_path_factory.mktemp("model"), window=2048)
    shutil.copytree(ROOT / "data/samples", tmp_path / "data/samples")
    tickets = read_table("data/samples/tickets.csv")
    write_table("rows.xlsx", list(tickets), tickets.to_numpy().tolist())
    (tmp_path / "rows.txt").write_text("\n".join(tickets["message"]), encoding="utf-8")
    lines = [words for words in commands_in(all_pages()[ROOT / page]) if words[0] == "calibkit"]
    assert lines
    for _, *words in lines:
        result = command(*words, "--model", model)
        assert result.status == 0 and result.out, (words, result.err)
        assert "--out" not in words or (tmp_path / words[words.index("--out") + 1]).stat().st_size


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
