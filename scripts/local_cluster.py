"""A real Dask scheduler and one-thread workers on loopback, for the tests and the benchmark."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from distributed import Client


@contextmanager
def local_cluster(workers: int) -> Iterator[tuple[str, list["subprocess.Popen[bytes]"]]]:
    """The scheduler's address, and the workers' processes."""
    one_thread = dict.fromkeys(
        ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"], "1"
    )
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        file, log = folder / "scheduler.json", stack.enter_context(open(folder / "log", "w"))

        def start(role: str, *flags: str) -> "subprocess.Popen[bytes]":
            local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
            command = [sys.executable, "-m", "dask", role, *local, "--scheduler-file", str(file)]
            process = subprocess.Popen([*command, *flags], stderr=log, env=os.environ | one_thread)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        scheduler = start("scheduler", "--port", "0")
        flags = ("--nthreads", "1", "--no-nanny", "--memory-limit", "0")
        started = [
            start("worker", *flags, "--local-directory", str(folder)) for _ in range(workers)
        ]
        while not (file.exists() and file.read_text().endswith("}")):
            if scheduler.poll() is not None:
                raise RuntimeError((folder / "log").read_text())
            time.sleep(0.1)
        address = json.loads(file.read_text())["address"]
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(workers, timeout=120)
        yield address, started
