"""`make bench`: each module's figures. Run nothing else on the machine meanwhile."""

import os
import platform
import sys
from importlib import import_module
from importlib.metadata import version

print(f"{os.cpu_count()} cores, {platform.machine()}, torch {version('torch')}")
NAMES = ["scoring", "scaling", "generation", "cluster", "tables", "own_data", "notebooks"]
for name in sys.argv[1:] or NAMES:
    print(f"\n== {name}", flush=True)
    import_module(f"benchmarks.{name}").main()
