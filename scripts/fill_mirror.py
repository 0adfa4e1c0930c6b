"""Download every dataset into a folder that CALIBKIT_DATA_MIRROR can then name."""

import shutil
import sys
import tomllib
from pathlib import Path

from calibkit.files import data_path, replacing
from calibkit.tasks import PAPER_TASKS
from calibkit.tasks.download import fetch

(mirror,) = sys.argv[1:]
for task in PAPER_TASKS:
    for file in tomllib.loads(data_path("tasks", f"{task}.toml").read_text())["files"].values():
        target = Path(mirror, file["source"])
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            with replacing(target) as scratch:
                shutil.copyfile(fetch(**file), scratch)
