"""What release 48436f0 offers, which every later one must. scripts/pin_release.py recorded it."""

import hashlib
import json
import pkgutil
import shutil
import sqlite3
from contextlib import closing

import pytest

import calibkit
from calibkit.models.local import LocalModel
from scripts import pin_release
from tests.parts import ROOT
from tests.servers import StandIn

RELEASE = ROOT / "tests/data/release"
OFFERED = json.loads((RELEASE / "offered.json").read_text())

# One default has changed on purpose: a table is now classified with auto, not contextual.
for flags in (OFFERED["flags"]["classify"], OFFERED["flags"]["diagnose"]):
    flags["--calibration"] = "'auto'"
next(one for one in OFFERED["signatures"]["TableJob"] if one[0] == "calibration")[2] = "'auto'"


def test_each_released_parameter_keeps_its_place_kind_and_default():
    now = pin_release.signatures()
    for name, released in OFFERED["signatures"].items():
        positional = [one for one in released if one[1] != "KEYWORD_ONLY"]
        assert now[name][: len(positional)] == positional, name
        assert not [one for one in released if one not in now[name]], name
        assert not [one for one in now[name] if one not in released and "_empty" in one[2]], name


def test_each_released_flag_keeps_its_default():
    now = pin_release.flags()
    for command, released in OFFERED["flags"].items():
        assert {flag: now[command].get(flag) for flag in released} == released


def test_each_name_that_the_released_notebooks_use_is_there():
    assert len(OFFERED["names"]) > 50
    for name in OFFERED["names"]:
        assert pkgutil.resolve_name(name) is not None


@pytest.mark.parametrize("page", OFFERED["python"])
def test_the_python_of_a_released_page_runs(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "data/samples", tmp_path / "data/samples")
    monkeypatch.chdir(tmp_path)
    exec(OFFERED["python"][page], {})


def test_the_seeds_draw_the_same_examples_and_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert pin_release.draws() == OFFERED["draws"]


def test_a_sweep_begun_with_the_release_resumes_with_no_run_repeated(gpt2, tmp_path, monkeypatch):
    path = shutil.copy(RELEASE / "sweep.jsonl", tmp_path / "sweep.jsonl")
    released = path.read_text().splitlines()
    with monkeypatch.context() as patch:
        patch.setattr(LocalModel, "_each", None)  # any scoring would fail
        keys = [
            key
            for design in pin_release.SWEEPS
            for key in calibkit.sweep(model=gpt2, test_size=10, out=path, **design)["key"].unique()
        ]
    assert keys == [json.loads(line)["key"] for line in released]
    calibkit.sweep("sample_slots", model=gpt2, test_size=10, shots=1, seeds=[3, 4], out=path)
    assert path.read_text().splitlines()[:-1] == released


@pytest.mark.parametrize("chat", [False, True])
def test_replies_that_the_release_paid_for_are_not_asked_for_again(tmp_path, chat):
    server = StandIn(None, fault=lambda number, body: (400, {}))
    (tmp_path / "cache").mkdir()
    with server.serving() as address:
        kept = (RELEASE / "paid_replies.json").read_text().replace("ADDRESS", address)
        with closing(sqlite3.connect(tmp_path / "cache/served.sqlite")) as file, file:
            file.execute("CREATE TABLE kept (key TEXT PRIMARY KEY, value)")
            for request, reply in json.loads(kept):
                key = hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()[:20]
                file.execute("INSERT INTO kept VALUES (?, ?)", (key, reply.encode()))
        model = calibkit.load_model("paid", base_url=address, chat=chat)
        assert model.log_probs(["Fun."], ["good", "bad"]).tolist() == [[-1, -2]]
