"""The public names, the `run` command, and the direction of imports."""

import ast
import inspect
import json
import subprocess
import sys

import nbformat
import pytest

import calibkit
from tests.parts import ROOT

POSITIONAL = {
    "FewShotClassifier": ["model"],
    "FewShotGenerator": ["model"],
    "Prompt": ["template", "labels", "instruction", "examples"],
    "TableJob": ["input"],
    "load_model": ["name"],
    "load_results": ["path"],
    "load_task": ["name"],
    "read_table": ["path"],
    "sweep": ["task"],
}
LAYERS = """defaults errors files cache prompts calibration metrics models tasks tables scoring
gathering estimator classifier generation results jobs runs cluster experiments diagnosis findings
paper plots own_data widgets cli __main__""".split()  # noqa: SIM905


def test_the_public_names_are_these_and_their_options_are_keyword_only():
    assert set(calibkit.__all__) == {"CalibkitError", "CalibkitWarning", *POSITIONAL}
    for name, expected in POSITIONAL.items():
        parameters = inspect.signature(getattr(calibkit, name)).parameters.values()
        assert [p.name for p in parameters if p.kind is not p.KEYWORD_ONLY] == expected


def test_importing_and_help_load_no_heavy_library():
    output = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "calibkit", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    loaded = {line.split("|")[-1].strip() for line in output.stderr.splitlines()}
    assert "typer" in loaded and not loaded & {"torch", "transformers", "sklearn"}


def test_imports_point_one_way_and_only_models_touches_torch():
    for path in (ROOT / "calibkit").rglob("*.py"):
        layer = path.relative_to(ROOT / "calibkit").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if layer == "__init__" or not isinstance(node, ast.Import | ast.ImportFrom):
                continue
            for alias in node.names:
                top, second, *_ = f"{getattr(node, 'module', '')}.{alias.name}.".lstrip(".").split(
                    "."
                )
                assert top not in ("torch", "transformers") or layer == "models", path
                if top == "calibkit" and second != "__version__":
                    assert LAYERS.index(second) <= LAYERS.index(layer), (path, second)


def test_the_first_four_notebooks_import_no_code_for_tables_servers_or_clusters():
    cells = [nbformat.read(path, 4).cells[1] for path in (ROOT / "notebooks").glob("0[1-4]*")]
    imports = [line for cell in cells for line in cell.source.splitlines() if "import " in line]
    used = "calibkit.sweep, calibkit.FewShotClassifier, calibkit.load_task('sample_topic')"
    script = "\n".join([*imports, used, "import sys; print(*sys.modules)"])
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    apart = ("tables", "own_data", "models.served", "models.server", "cluster")
    assert "calibkit.widgets" in loaded and not loaded & {f"calibkit.{name}" for name in apart}


def test_run_prints_json_lines_and_a_table_that_agree(command, tiny_folder):
    flags = [
        "run",
        "--model",
        tiny_folder,
        "--task",
        "sample_sentiment,sample_slots",
        "--shots",
        "0,2",
    ]
    flags += ["--seeds", "0,1", "--test-size", "8", "--out", "runs.jsonl"]
    result = command(*flags, "--json")
    rows = [json.loads(line) for line in result.out.splitlines()]
    assert result.status == 0 and len(rows) == 2 * 3 * 2 and "6/6" in result.err
    assert set(rows[0]) >= {"task", "model", "shots", "seed", "calibration", "n", "accuracy"}
    a, b = (100 * row["accuracy"] for row in rows[2:6:2])
    figures = [f"{x:.1f}" for x in ((a + b) / 2, abs(a - b) / 2, min(a, b), max(a, b))]
    line = f"sample_sentiment 2 none {' '.join(figures)} 2/2 8 0"
    assert line in " ".join(command(*flags).out.split())


def test_run_sets_the_papers_figures_beside_its_own(mirror, command):
    flags = ["--task", "all", "--shots", "0", "--test-size", "1", "--paper", "gpt3-2.7b"]
    result = command("run", "--model", "openai-community/gpt2", *flags)
    rows = [line.split() for line in result.out.splitlines()[2:]]
    assert len({row[0] for row in rows}) == 11 and "test answers are one token" in result.err
    assert [row[-2] for row in rows if row[0] == "agnews"] == ["44.7", "63.2"]


@pytest.mark.parametrize(
    "flags, message",
    [
        (["--task", "sst"], "Did you mean 'sst2'"),
        (["--task", "absent.toml"], "Cannot read absent.toml"),
        (["--model", "./no/such/folder"], "Unknown model"),
        (["--calibration", "magic"], "Choose from none, contextual"),
        (["--shots", "four"], "whole numbers"),
        (["--shots", "-1"], "0 or more"),
        (["--shots", "17"], "16 training rows"),
        (["--test-size", "0"], "1 or more"),
        (["--formats", "16"], "Unknown format"),
        (["--patterns", "PX"], "cannot fill the pattern"),
        (["--out", "absent/runs.jsonl"], "Cannot write"),
        (["--task", "sample_topic", "--shots", "16"], "leaves no room"),
    ],
)
def test_a_mistake_gives_one_line_and_status_2(command, tiny_folder, flags, message):
    result = command("run", "--model", tiny_folder, *flags)
    assert result.status == 2 and not result.out and message in result.err.splitlines()[-1]
