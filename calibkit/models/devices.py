"""Where a local model runs, and how much memory it has there."""

import os
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from calibkit.errors import CalibkitError


def pick_device(wanted: str | None) -> str:
    """The device asked for, or CALIBKIT_DEVICE, or a GPU if there is one."""
    counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    present = [f"{kind}:{n}" for kind, count in counts.items() for n in range(count)] + ["cpu"]
    name = str(wanted or os.environ.get("CALIBKIT_DEVICE") or present[0])
    for device in (name, f"{name}:0"):
        if device in present:
            return device
    raise CalibkitError(
        f"This machine has no device {name!r} that PyTorch can use. "
        f"Choose from {', '.join(present)}, or leave it out."
    )


def memory_of(device: str) -> int:
    """In bytes. Weights pass through the main memory on their way to a GPU."""
    memory: int = psutil.virtual_memory().total
    with suppress(OSError, ValueError):  # a container's limit, as on Binder
        memory = min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    if device.startswith("cuda"):
        memory = min(memory, torch.cuda.get_device_properties(device).total_memory)
    return memory


def out_of_memory(error: BaseException) -> bool:
    """Only CUDA has an exception of its own for it; MPS and the CPU say it in words."""
    words = ("out of memory", "can't allocate memory", "not enough memory", "Invalid buffer size")
    return isinstance(error, torch.OutOfMemoryError) or any(text in str(error) for text in words)
