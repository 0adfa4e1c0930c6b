import re
import shutil

import pytest

from tests.parts import ROOT


@pytest.mark.parametrize("page", ["README.md", "docs/interface.md", "docs/own-data.md"])
def test_a_pages_python_runs(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "data/samples", tmp_path / "data/samples")
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"(?s)```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"))
    assert blocks
    exec("\n".join(blocks), {})
