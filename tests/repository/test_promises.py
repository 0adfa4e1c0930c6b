"""Stored runs depend on the run keys and the seeded draws, so no release may change those."""

import json
import shutil

import calibkit
from tests.parts import ROOT

RELEASE = ROOT / "tests/data/release"
SWEEPS = [
    {"task": "sample_sentiment", "shots": [0, 2], "seeds": [0, 1], "formats": ["default", "2"]},
    {"task": "sample_sentiment", "shots": 3, "seeds": 2, "orders": 2, "content_free": ["x"]},
    {"task": "sample_topic", "patterns": ["WS"], "seeds": 0, "calibration": ["hidden", "domain"]},
    {"task": "sample_slots", "shots": 1, "seeds": 3},
]


def draws():
    """What the seeds pick: examples in tasks, in the estimators and in `classify`, and rows."""
    task, model = calibkit.load_task("sample_topic"), "openai-community/gpt2"
    rows, sheet = (task.train["text"], task.train["label"]), ROOT / "data/samples/tickets.csv"
    options = {"shots": 5, "calibration": "contextual"}
    job = calibkit.TableJob(sheet, examples=sheet, model=model, seed=3, **options)
    job.classify("sample.csv", limit=6)
    sample = calibkit.read_table("sample.csv")
    estimators = (calibkit.FewShotClassifier, calibkit.FewShotGenerator)
    return {
        "test rows": list(task.test["text"][:4]),
        "examples": [task.draw(4, seed) for seed in range(3)],
        "pattern": task.draw_pattern("WSSB", 1),
        "further examples": task.draw_spare(2, 1, [0, 1]),
        "estimators": [
            make(model, random_state=2, **options).fit(*rows).prompt_.preamble
            for make in estimators
        ],
        "classify's prompt": job.preview(),
        "classify's rows": [list(sample[name]) for name in ("id", "predicted")],
    }


def test_the_seeds_draw_the_same_examples_and_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert draws() == json.loads((RELEASE / "draws.json").read_text())


def test_a_sweep_begun_with_the_release_resumes_with_no_run_repeated(gpt2, tmp_path, scored):
    path = shutil.copy(RELEASE / "sweep.jsonl", tmp_path / "sweep.jsonl")
    released = path.read_text().splitlines()
    keys = [
        key
        for design in SWEEPS
        for key in calibkit.sweep(model=gpt2, test_size=10, out=path, **design)["key"].unique()
    ]
    assert not scored
    assert keys == [json.loads(line)["key"] for line in released]
    calibkit.sweep("sample_slots", model=gpt2, test_size=10, shots=1, seeds=[3, 4], out=path)
    assert path.read_text().splitlines()[:-1] == released
