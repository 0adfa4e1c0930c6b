"""The command line. Imports wait until a command runs, so that --help is instant."""

import json
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from calibkit.errors import CalibkitError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Model = Annotated[str, Option(help="A name on the Hugging Face Hub, or a folder.")]
Revision = Annotated[str | None, Option(help="The model's branch, tag or commit.")]
ContentFree = Annotated[
    list[str] | None, Option(help="A content-free input, in place of the usual three. Repeatable.")
]


@app.callback()
def calibkit() -> None:
    """Measure a few-shot prompt's bias, and divide it out."""


@app.command()
def run(
    task: Annotated[
        str, Option(help="Task names or .toml files, with commas; 'all' is the paper's 11.")
    ] = "sample_sentiment",
    model: Model = "HuggingFaceTB/SmolLM2-135M",
    revision: Revision = None,
    shots: Annotated[str, Option(help="Numbers of examples, such as 0,4.")] = "4",
    seeds: Annotated[str, Option(help="Each seed draws one set of examples.")] = "0,1,2,3,4",
    test_size: Annotated[int, Option(help="Test rows for each run.")] = 300,
    calibration: Annotated[str, Option(help="Methods to compare.")] = "none,contextual",
    formats: Annotated[str, Option(help="Names of the task's formats, or 'all'.")] = "default",
    orders: Annotated[int, Option(help="Orders to try for each set of examples.")] = 1,
    patterns: Annotated[
        str, Option(help="Classes' initials, such as PPPN; replaces --shots.")
    ] = "",
    content_free: ContentFree = None,
    out: Annotated[Path | None, Option(help="A .jsonl file to add runs to, and resume.")] = None,
    as_json: Annotated[bool, Option("--json", help="A JSON line for each run and method.")] = False,
) -> None:
    """Few-shot accuracy before and after calibration, over several prompts."""
    from calibkit.experiments import sweep
    from calibkit.results.frames import SCALARS, describe

    results = sweep(
        _split(task),
        model=model,
        revision=revision,
        shots=_integers("--shots", shots),
        seeds=_integers("--seeds", seeds),
        test_size=test_size,
        calibration=_split(calibration),
        formats=_split(formats),
        orders=orders,
        patterns=_split(patterns),
        content_free=content_free,
        out=out,
        progress=True,
    )
    if not results["fitted"].any():
        raise CalibkitError(results["record"].iloc[0]["reason"])
    if as_json:
        for row in json.loads(results[SCALARS].to_json(orient="records", double_precision=15)):
            print(json.dumps(row))
    else:
        print(describe(results))


def _split(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _integers(flag: str, text: str) -> list[int]:
    try:
        return [int(item) for item in _split(text)]
    except ValueError:
        raise CalibkitError(f"{flag} takes whole numbers, such as 0,4, not {text!r}.") from None


def main() -> None:
    warnings.formatwarning = lambda message, *where, **more: f"Warning: {message}\n"
    try:
        app(prog_name="calibkit")
    except CalibkitError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
