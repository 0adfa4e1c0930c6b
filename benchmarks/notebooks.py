"""Each notebook's time and peak memory, from a fresh kernel and with no datasets."""

import os
import tempfile
import time
from typing import Any

import nbformat
from nbclient import NotebookClient

from benchmarks.common import ROOT, peak_memory


def main() -> None:
    for path in sorted((ROOT / "notebooks").glob("*.ipynb")):
        notebook = nbformat.read(path, as_version=4)
        client: Any = NotebookClient(notebook)
        start = time.perf_counter()
        with tempfile.TemporaryDirectory() as empty:
            env = os.environ | {"CALIBKIT_DATA_MIRROR": empty}
            with client.setup_kernel(env=env, cwd=empty):
                client.reset_execution_trackers()
                for index, cell in enumerate(notebook.cells):
                    client.execute_cell(cell, index)
                seconds, peak = time.perf_counter() - start, peak_memory(client.km.provisioner.pid)
        print(f"{path.stem}: {seconds:.0f} s, {peak / 1e9:.2f} GB", flush=True)
