"""What `calibkit classify` and `calibkit diagnose` do, from Python."""

from dataclasses import replace
from pathlib import Path

from calibkit.errors import CalibkitError
from calibkit.files import PathLike, check_writable, replacing
from calibkit.own_data.classify import classify
from calibkit.own_data.diagnose import diagnose
from calibkit.own_data.options import Options, check_count
from calibkit.own_data.plan import Plan
from calibkit.own_data.report import advise, report
from calibkit.tables import check_fits


class TableJob(Options):
    """A table to classify, and how to prompt for it. Arguments are named as the flags are."""

    def preview(self) -> str:
        """The exact prompt for the first row that has text."""
        plan = Plan(self)
        first = next(values for values in plan.inputs if any(values))
        return plan.scorer(plan.shown).contexts([plan.text(first)])[0][0]

    def classify(self, out: PathLike, *, limit: int | None = None) -> str:
        """Write the table with its predictions, and return a summary. It resumes if run again."""
        check_count("--limit", limit, 1)
        check_fits(out, 0, [])
        check_writable(out, self.input, self.examples)
        return classify(Plan(self), out, limit)

    def diagnose(
        self, out: PathLike, *, rows: int | None = None, prompts: int | None = None
    ) -> str:
        """Write an HTML report on the prompt, and return its advice. It tests on the examples."""
        check_count("--rows", rows, 2)
        check_count("--prompts", prompts, 1)
        check_writable(out, self.input, self.examples)
        if Path(out).suffix.lower() not in (".html", ".htm"):
            raise CalibkitError(f"The report is a web page. End {out} in .html.")
        if self.calibration == "none":
            raise CalibkitError("A diagnosis compares a method with none. Name another method.")
        plan = Plan(replace(self, examples=self.examples or self.input))
        found = diagnose(plan, rows, prompts)
        with replacing(out) as scratch:
            scratch.write_text(report(plan, found), encoding="utf-8")
        return "\n".join([f"Wrote {out}.", *(f"- {sentence}" for sentence in advise(found))])
