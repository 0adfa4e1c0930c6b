"""Copy the notebooks to build/colab, each with a first cell that installs calibkit.

Colab opens one notebook from GitHub, without the repository around it. So the site's workflow
publishes these copies on a branch of their own, and the book's Colab buttons lead there.
"""

import os
from pathlib import Path

import nbformat

BRANCH = "colab-notebooks"

INSTALL = """\
# This installs calibkit. If Colab then asks to restart the session, do so, and run all cells again.
%pip install --quiet anywidget seaborn git+{GITHUB_SERVER_URL}/{GITHUB_REPOSITORY}@{GITHUB_SHA}"""


def main() -> None:
    (folder := Path("build/colab/notebooks")).mkdir(parents=True, exist_ok=True)
    for path in Path("notebooks").glob("*.ipynb"):
        notebook = nbformat.read(path, 4)
        notebook.cells.insert(0, nbformat.v4.new_code_cell(INSTALL.format_map(os.environ)))
        nbformat.write(notebook, folder / path.name)


if __name__ == "__main__":
    main()
