"""The paper's published figures, and ours beside them."""

from calibkit.paper.claims import scorecard
from calibkit.paper.tables import (
    content_free_inputs,
    gain_by_size,
    load_grid,
    main_table,
    published,
    quoted,
)

__all__ = [
    "content_free_inputs",
    "gain_by_size",
    "load_grid",
    "main_table",
    "published",
    "quoted",
    "scorecard",
]
