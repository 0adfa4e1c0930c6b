"""The datasets: download, clean, sample."""

from calibkit.tasks.definition import PAPER_TASKS, SAMPLE_TASKS, load_task
from calibkit.tasks.task import Format, Task

__all__ = ["PAPER_TASKS", "SAMPLE_TASKS", "Format", "Task", "load_task"]
