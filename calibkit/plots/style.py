"""One look for every figure, without touching matplotlib's global state."""

import base64
import io
import warnings
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = {"none": "#D55E00", "contextual": "#0072B2", "oracle": "#009E73"}
COLOURS |= {"neighbors": "#000000", "batch": "#CC79A7", "domain": "#56B4E9", "hidden": "#E69F00"}
NAMES = {"none": "uncalibrated", "contextual": "calibrated"}
CLASS_COLOURS = ("#CC79A7", "#009E73")
GREY = "#666666"


class Chart(Figure):
    """A figure that shows itself in a notebook, with no need of pyplot."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # a user's words, in any script
            self.savefig(buffer, format="png", dpi=100, metadata={"Software": None})
        return buffer.getvalue()

    def data_uri(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self._repr_png_()).decode()


def panels(
    count: int, width: float, height: float, ax: Axes | None = None, rows: int = 1
) -> tuple[Chart, list[Any]]:
    """A new figure and its panels, or those of `ax`."""
    figure: Any = ax.figure if ax else Chart(figsize=(width, height), layout="constrained")
    axes = [ax] if ax else list(figure.subplots(rows, count // rows, squeeze=False).flat)
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def finish(ax: Axes, title: str, x: str, y: str, percent: str = "y") -> None:
    """Title and name a panel. `percent` lists the axes that hold shares."""
    ax.set_title(literal(title), loc="left", fontsize=11)
    ax.set(xlabel=literal(x), ylabel=literal(y))
    for name in percent:
        getattr(ax, f"{name}axis").set_major_formatter(PercentFormatter(1, decimals=0))


def legend(ax: Axes) -> None:
    ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1), handletextpad=0.4)


def literal(text: object, most: int = 200) -> str:
    """Users' text, kept from being read as mathematics or from crowding out the figure."""
    shown = str(text)
    return (shown if len(shown) <= most else shown[: most - 1] + "…").replace("$", r"\$")
