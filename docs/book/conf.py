"""Sphinx's settings for `make site`. It takes the committed outputs, and runs no cell."""

import os
import sys
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[2]))

from docs.book.pages import front_explorable

project = html_title = "calibkit"
root_doc = "docs/index"
extensions = [
    "myst_nb",
    "sphinxcontrib.katex",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "docs.book.pages",
]
include_patterns = [
    "CHANGELOG.md",
    "docs/*.md",
    "notebooks/*.ipynb",
    "data/samples/README.md",
]

nb_execution_mode = "off"
nb_code_prompt_show, nb_code_prompt_hide = "Show the code", "Hide the code"
myst_enable_extensions = ["dollarmath", "substitution"]
myst_substitutions = {"explorable": front_explorable()}
myst_heading_anchors = 3
katex_options, katex_css_path = "output: 'mathml'", "katex-math.css"  # no fonts to fetch
autodoc_typehints, autodoc_member_order = "none", "bysource"
default_role = "literal"
napoleon_use_param = False  # it would repeat a shared description under each of its names
napoleon_use_ivar = strip_signature_backslash = True  # the second keeps the _ of classes_

html_theme = "sphinx_book_theme"
html_static_path = ["static"]
html_css_files = ["book.css", "explorables.css"]
html_js_files = ["explorables.js", "book.js"]  # plain scripts: modules do not load from a file
html_sourcelink_suffix = ""
html_use_index = False
html_context = {"default_mode": "auto"}
html_theme_options: dict[str, Any] = {
    "use_fullscreen_button": False,
    "footer_content_items": [],
    "home_page_in_toc": True,
    "navbar_persistent": [],
}

if fork := os.environ.get("GITHUB_REPOSITORY"):  # a workflow sets it
    html_theme_options |= {
        "repository_url": f"{os.environ.get('GITHUB_SERVER_URL', 'https://github.com')}/{fork}",
        "repository_branch": os.environ.get("GITHUB_REF_NAME", "main"),
        "use_repository_button": True,
        "launch_buttons": {
            "binderhub_url": "https://mybinder.org",
            "colab_url": "https://colab.research.google.com",
            "notebook_interface": "jupyterlab",
        },
    }
