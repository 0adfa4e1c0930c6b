"""Read a task's TOML file."""

import os
import tomllib
from pathlib import Path
from typing import Any

import pandas as pd

from calibkit.errors import CalibkitError, some, unknown
from calibkit.files import PathLike, data_path
from calibkit.prompts import CONTENT_FREE, Prompt
from calibkit.tasks.download import fetch
from calibkit.tasks.readers import READERS, lama_templates
from calibkit.tasks.task import Format, Task

PAPER_TASKS = (
    *("sst2", "agnews", "trec", "dbpedia", "rte", "cb"),
    *("lama", "mit_genre", "mit_director", "atis_airline", "atis_date"),
)
SAMPLE_TASKS = tuple(f"sample_{n}" for n in ("sentiment", "topic", "questions", "facts", "slots"))

FORMAT_VERSION = 1
_PROMPT_KEYS: dict[str, type] = {"template": str, "instruction": str, "labels": object}
_KEYS = _PROMPT_KEYS | {
    **dict.fromkeys(("format_version", "max_tokens", "top_k"), int),
    **dict.fromkeys(("files", "codes", "formats"), dict),
    **dict.fromkeys(("reader", "slot"), str),
    "content_free": list,
    "strip_premise": bool,
}


def load_task(name: PathLike) -> Task:
    """Load a task by name, downloading it if need be, or from the path of a TOML file."""
    name = os.fspath(name)
    if name in PAPER_TASKS + SAMPLE_TASKS:
        path = data_path("tasks", f"{name}.toml")
    elif name.lower().endswith(".toml"):
        path = Path(name)
    else:
        raise unknown("task", name, PAPER_TASKS + SAMPLE_TASKS, ", or name a .toml file")
    spec = _read_spec(path)
    files = {role: _locate(path, role, where) for role, where in spec["files"].items()}
    train, test = READERS[spec["reader"]](files, spec)
    formats = _formats(spec, files)
    train, test = (
        _checked(rows, f"The {split} file of {path.name}", spec.get("codes", {}), formats)
        for split, rows in (("train", train), ("test", test))
    )
    if test.empty:
        raise CalibkitError(f"The test file of {path.name} has no rows. Add some.")
    content_free = tuple(spec.get("content_free", CONTENT_FREE))
    limits = spec.get("max_tokens", 5), spec.get("top_k", 100)
    return Task(path.stem, train, test, formats, content_free, *limits)


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise CalibkitError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except ValueError as error:
        raise CalibkitError(f"{path} is not valid TOML: {error}. Correct it there.") from error


def _read_spec(path: Path) -> dict[str, Any]:
    spec: dict[str, Any] = {"reader": "table", **_read_toml(path)}
    if isinstance(spec.get("formats"), str):  # borrowed from another task's file
        spec["formats"] = _read_toml(path.parent / spec["formats"]).get("formats", {})
    if spec.get("format_version", FORMAT_VERSION) != FORMAT_VERSION:
        raise CalibkitError(f"{path} has a newer format_version. Upgrade calibkit to read it.")
    _check_keys(path, spec, _KEYS)
    if spec["reader"] not in READERS:
        raise unknown("reader", spec["reader"], READERS)
    needed = {"agnews": ["test"], "lama": ["relations"]}.get(spec["reader"], ["train", "test"])
    if not all(role in spec.get("files", {}) for role in needed):
        raise CalibkitError(f"{path} needs a [files] table that names: {some(needed)}.")
    if "template" not in spec and spec["reader"] != "lama":
        raise CalibkitError(
            f'{path} needs a line such as template = "{{text}}\\nLabel: {{label}}".'
        )
    changes = spec.get("formats", {})
    _check_keys(path, changes, dict.fromkeys(changes, dict))
    for change in changes.values():
        _check_keys(path, change, _PROMPT_KEYS)
    return spec


def _check_keys(path: Path, table: dict[str, Any], kinds: dict[str, type]) -> None:
    for key, value in table.items():
        if key not in kinds:
            raise unknown(f"key in {path.name},", key, kinds)
        if (isinstance(value, int) and kinds[key] is int and value < 1) or not isinstance(
            value, kinds[key]
        ):
            kind = {int: "number above 0", dict: "table", str: "string"}.get(kinds[key])
            raise CalibkitError(f"In {path}, {key} must be a {kind or kinds[key].__name__}.")


def _locate(task: Path, role: str, where: object) -> Path:
    match where:
        case str():
            return task.parent / where
        case {"source": str(source), "sha256": str(sha256)}:
            return fetch(source, sha256)
    raise CalibkitError(f"In {task}, files.{role} must be a path, or have source and sha256.")


def _formats(spec: dict[str, Any], files: dict[str, Path]) -> dict[str, Format]:
    if spec["reader"] == "lama":
        return {
            name: {relation: Prompt(template) for relation, template in templates.items()}
            for name, templates in lama_templates(files).items()
        }
    default = {key: spec[key] for key in _PROMPT_KEYS if key in spec}
    if isinstance(default.get("labels"), list):
        default["labels"] = [str(label) for label in default["labels"]]
    classes = list(Prompt(**default).words)
    formats: dict[str, Format] = {}
    for name, change in ({"default": {}} | spec.get("formats", {})).items():
        settings = default | change
        words = change.get("labels")
        if isinstance(words, list) and len(words) == len(classes):
            settings["labels"] = dict(zip(classes, words, strict=True))
        formats[name] = {None: Prompt(**settings)}
        if list(formats[name][None].words) != classes:
            raise CalibkitError(f"The format {name} needs a word for each of {some(classes)}.")
    return formats


def _checked(
    rows: pd.DataFrame, where: str, codes: dict[str, str], formats: dict[str, Format]
) -> pd.DataFrame:
    prompts = [prompt for format in formats.values() for prompt in format.values()]
    columns = list(dict.fromkeys([name for p in prompts for name in p.fields] + ["label"]))
    if rows.empty:
        return pd.DataFrame(columns=columns, dtype=str)
    if missing := [name for name in columns if name not in rows]:
        raise CalibkitError(
            f"{where} has no column {some(missing)}, only {some(list(rows))}. "
            "Rename a column or change the template."
        )
    for name in columns:
        if blank := int((rows[name].fillna("").str.strip() == "").sum()):
            raise CalibkitError(f"{where} has {blank:,} rows with no {name}. Fill or drop them.")
    rows = rows.assign(label=[codes.get(label, label) for label in rows["label"]])
    classes = list(prompts[0].words)
    if classes and (strays := sorted(set(rows["label"]) - set(classes))):
        raise CalibkitError(
            f"{where} has the labels {some(strays)}, which are not among {some(classes)}. "
            "Correct them, or add them to `labels`."
        )
    return rows
