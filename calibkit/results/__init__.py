"""The stored form of a run, and the tables made from it."""

from calibkit.results.frames import load_recorded, load_results, summarize, to_frame
from calibkit.results.store import FORMAT_VERSION, Record, ResultsFile

__all__ = [
    "FORMAT_VERSION",
    "Record",
    "ResultsFile",
    "load_recorded",
    "load_results",
    "summarize",
    "to_frame",
]
