"""The names that tables and figures show for methods, tasks and models."""

from pathlib import Path

_TASK_NAMES = {
    "sst2": "SST-2",
    "agnews": "AGNews",
    "trec": "TREC",
    "dbpedia": "DBPedia",
    "rte": "RTE",
    "cb": "CB",
    "lama": "LAMA",
    "mit_genre": "MIT Genre",
    "mit_director": "MIT Director",
    "atis_airline": "ATIS Airline",
    "atis_date": "ATIS Date",
    "sms_spam": "SMS spam",
}


def display_name(method: str) -> str:
    """Give the name that tables and figures show for a method."""
    return {"none": "uncalibrated", "contextual": "calibrated"}.get(method, method)


def task_name(task: str) -> str:
    """Give the name that tables and figures show for a task."""
    kind = task.removeprefix("sample_")
    return _TASK_NAMES.get(task, task if kind == task else f"{kind} sample")


def model_name(model: str) -> str:
    """Give the name that tables and figures show for a model, without its publisher or folder."""
    return Path(model).name
