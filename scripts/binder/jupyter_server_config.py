"""JupyterLab for Binder: open the first notebook, and stay within 2 GB."""

import os
from typing import Any

from jupyter_server.services.kernels.kernelmanager import AsyncMappingKernelManager


class OneKernelAtATime(AsyncMappingKernelManager):
    """A kernel with the model takes over 1 GB, so starting one ends the others."""

    async def start_kernel(self, **options: Any) -> Any:
        for kernel in self.list_kernel_ids():
            if kernel != options.get("kernel_id"):
                await self.shutdown_kernel(kernel, now=True)
        return await super().start_kernel(**options)


# Binder gives one core, but torch would start a thread for each of the host's.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# With this, the kernels give large blocks of memory back as soon as they are freed. Otherwise the
# first notebook keeps much of the copy of the model that it no longer needs.
os.environ.setdefault("MALLOC_MMAP_THRESHOLD_", "400000")

c = get_config()  # type: ignore[name-defined]  # noqa: F821 - Jupyter supplies it
c.ServerApp.kernel_manager_class = OneKernelAtATime
c.LabApp.default_url = "/lab/tree/notebooks/01_in_context_learning.ipynb"
