"""Remake the README's results table and figure from the recorded sweeps."""

import re
from pathlib import Path

from calibkit import findings, paper, plots
from calibkit.files import replacing
from calibkit.results import load_recorded

ROOT = Path(__file__).parents[1]


def results() -> str:
    grid = paper.load_grid()
    table = paper.main_table(grid, 4, "gpt2-xl").reset_index()
    rows = [list(table.columns), ["---"] * table.shape[1], *table.to_numpy()]
    lines = ["| " + " | ".join(row).replace("(loses)", "**(loses)**") + " |" for row in rows]
    lines += ["", "Over all recorded shot counts:", ""]
    for model, cells in findings.gains(grid).groupby("model"):
        gain = cells["gain"].round(9)
        lines.append(
            f"- {model}: calibration wins in {(gain > 0).sum()} cells, loses in {(gain < 0).sum()} "
            f"and ties in {(gain == 0).sum()}. The mean change is {100 * gain.mean():+.1f} points, "
            f"from {100 * gain.min():+.1f} to {100 * gain.max():+.1f}."
        )
    return "\n".join(lines)


def refreshed(readme: str) -> str:
    marked = r"(?s)(?<=<!-- results -->\n).*(?=<!-- /results -->)"
    return re.sub(marked, lambda _: results() + "\n", readme)


if __name__ == "__main__":
    text = refreshed((ROOT / "README.md").read_text(encoding="utf-8"))
    with replacing(ROOT / "README.md") as scratch:
        scratch.write_text(text, encoding="utf-8")
    label = "Set of four SST-2 examples (each point is one order)"
    chart = plots.accuracy_by(load_recorded("smollm2-135m/orders"), "seed", label=label)
    with replacing(ROOT / "docs" / "orders.png") as scratch:
        chart.savefig(scratch, dpi=110)
