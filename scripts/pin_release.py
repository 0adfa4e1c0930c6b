"""Describe what the installed calibkit offers, for tests/test_promises.py to hold later ones to.

Run it at a release: python scripts/pin_release.py tests/data/release
"""

import ast
import inspect
import json
import re
import sys
from pathlib import Path
from typing import Any

import nbformat
import typer

import calibkit
from calibkit import cli

ROOT = Path(__file__).parents[1]
SWEEPS: list[dict[str, Any]] = [
    {"task": "sample_sentiment", "shots": [0, 2], "seeds": [0, 1], "formats": ["default", "2"]},
    {"task": "sample_sentiment", "shots": 3, "seeds": 2, "orders": 2, "content_free": ["x"]},
    {"task": "sample_topic", "patterns": ["WS"], "seeds": 0, "calibration": ["hidden", "domain"]},
    {"task": "sample_slots", "shots": 1, "seeds": 3},
]


def parameters(function: Any) -> list[list[Any]]:
    """Each parameter's name, kind and default."""
    found = inspect.signature(function).parameters.values()
    return [[p.name, p.kind.name, repr(p.default)] for p in found]


def signatures() -> dict[str, list[list[Any]]]:
    """Those of the public names, and of the methods that calibkit's classes define."""
    found = {}
    for name in set(calibkit.__all__) - {"CalibkitError", "CalibkitWarning"}:
        found[name] = parameters(public := getattr(calibkit, name))
        for method, function in inspect.getmembers(public, inspect.isfunction):
            if not method.startswith("_") and function.__module__.startswith("calibkit"):
                found[f"{name}.{method}"] = parameters(function)
    return found


def flags() -> dict[str, dict[str, str]]:
    """Each command's flags, with their defaults."""
    commands = typer.main.get_command(cli.app).commands  # type: ignore[attr-defined]
    return {
        name: {flag: repr(p.default) for p in command.params for flag in p.opts + p.secondary_opts}
        for name, command in commands.items()
    }


def python_in(text: str) -> str:
    """The Python blocks of a Markdown text, as one program."""
    return "\n".join(re.findall(r"(?s)```python\n(.*?)```", text))


def notebook_names() -> list[str]:
    """What the notebooks and their exercises import from calibkit, and take from its modules."""
    names = set()
    for path in ROOT.glob("notebooks/*.ipynb"):
        cells = nbformat.read(path, 4).cells
        code = "\n".join(c.source if c.cell_type == "code" else python_in(c.source) for c in cells)
        nodes, imported = list(ast.walk(ast.parse(code))), {"calibkit": "calibkit"}
        for node in nodes:
            if isinstance(node, ast.ImportFrom) and str(node.module).startswith("calibkit"):
                imported |= {one.name: f"{node.module}.{one.name}" for one in node.names}
        for node in nodes:
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) in imported:
                names.add(f"{imported[ast.unparse(node.value)]}.{node.attr}")
        names |= set(imported.values())
    return sorted(names)


def draws() -> dict[str, Any]:
    """What the seeds pick: examples in tasks, in the estimators and in `classify`, and rows."""
    task, model = calibkit.load_task("sample_topic"), "openai-community/gpt2"
    rows, sheet = (task.train["text"], task.train["label"]), ROOT / "data/samples/tickets.csv"
    options: dict[str, Any] = {"shots": 5, "calibration": "contextual"}
    job = calibkit.TableJob(sheet, examples=sheet, model=model, seed=3, **options)
    job.classify("sample.csv", limit=6)
    sample = calibkit.read_table("sample.csv")
    Path("sample.csv").unlink()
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


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    code = {page.name: python_in(page.read_text(encoding="utf-8")) for page in pages}
    offered = {"signatures": signatures(), "flags": flags(), "names": notebook_names()}
    offered |= {"python": {page: text for page, text in code.items() if text}, "draws": draws()}
    (folder / "offered.json").write_text(json.dumps(offered, indent=1, sort_keys=True) + "\n")
    for design in SWEEPS:
        calibkit.sweep(
            model="openai-community/gpt2", test_size=10, out=folder / "sweep.jsonl", **design
        )
