"""Read or classify one table in a fresh process, so that its memory shows."""

import io
import json
import os
import sys
import tempfile
import time
import warnings
from pathlib import Path

import calibkit

path, options, limit = json.load(sys.stdin)
warnings.simplefilter("ignore")
with tempfile.TemporaryDirectory() as folder:
    os.environ["CALIBKIT_CACHE"] = folder
    read = calibkit.read_table  # imports are not timed, and nor is loading a model
    if options:
        options["model"] = calibkit.load_model(options["model"])
    start = time.perf_counter()
    try:
        if options:
            job = calibkit.TableJob(path, log=io.StringIO(), **options)
            said = job.classify(Path(folder, "out.csv"), limit=limit)
        else:
            said = "{:,} rows and {:,} columns".format(*read(path).shape)
    except calibkit.CalibkitError as error:
        said = str(error)
    seconds = time.perf_counter() - start
peak = 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
print(json.dumps({"seconds": seconds, "peak": peak, "said": said}))
