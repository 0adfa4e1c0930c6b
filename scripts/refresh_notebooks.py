"""Run notebooks from a fresh kernel and save their outputs. Arguments: paths; default, all."""

import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

from calibkit.files import replacing

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"

for path in [Path(name) for name in sys.argv[1:]] or sorted(NOTEBOOKS.glob("*.ipynb")):
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(
        notebook,
        record_timing=False,
        store_widget_state=False,
        coalesce_streams=True,
        resources={"metadata": {"path": path.parent}},
    ).execute()
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            # Without its kernel a widget would show an error, so keep only its sentence.
            output.get("data", {}).pop("application/vnd.jupyter.widget-view+json", None)
    with replacing(path) as scratch:
        nbformat.write(notebook, scratch)
    print(path.name)
