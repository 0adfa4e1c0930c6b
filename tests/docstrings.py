"""The docstrings' examples run as tests, in an empty folder and with these names at hand."""

from pathlib import Path

import pandas as pd
import pytest

import calibkit


@pytest.fixture(autouse=True)
def docstring_example(request, doctest_namespace, tmp_path, monkeypatch):
    if isinstance(request.node, pytest.DoctestItem):
        doctest_namespace.update(calibkit=calibkit, pd=pd, Path=Path)
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("CALIBKIT_CACHE", str(tmp_path / "cache"))
