"""What a user may say about a job."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import TextIO

from calibkit.calibration import ClassPrior, Method
from calibkit.defaults import OWN_DATA_MODEL
from calibkit.errors import CalibkitError
from calibkit.files import PathLike
from calibkit.models import Model
from calibkit.own_data.labels import GivenLabels
from calibkit.prompts import CONTENT_FREE


@dataclass(frozen=True)
class Options:
    """Each is the flag of the same name of `calibkit classify`. `log` takes notes and progress."""

    input: PathLike
    _: KW_ONLY
    examples: PathLike | None = None
    labels: GivenLabels | None = None
    text_column: str | int | None = None
    label_column: str | int | None = None
    sheet: str | int | None = None
    examples_sheet: str | int | None = None
    header: bool | None = None
    template: str | None = None
    instruction: str | None = None
    shots: int | None = None
    seed: int = 0
    model: Model | PathLike = OWN_DATA_MODEL
    revision: str | None = None
    dtype: str | None = None
    device: str | None = None
    chat: bool = False
    base_url: str | None = None
    calibration: str | Method = "contextual"
    class_prior: ClassPrior | None = None
    content_free: Sequence[str] = CONTENT_FREE
    log: TextIO | None = None


def check_count(flag: str, value: object, least: int) -> None:
    if value is not None and not (isinstance(value, Integral) and least <= int(value) < 2**32):
        raise CalibkitError(f"{flag} takes a whole number of {least} or more, not {value!r}.")
