"""Find a model by name, and load it once."""

import os
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from calibkit.defaults import DEFAULT_MODEL
from calibkit.errors import CalibkitError, unknown
from calibkit.files import PathLike
from calibkit.models.protocol import Model

if TYPE_CHECKING:
    from calibkit.models.local import LocalModel

DTYPES = ("float32", "bfloat16", "float16")
PINNED = {
    "HuggingFaceTB/SmolLM2-135M": "93efa2f097d58c2a74874c7e644dbc9b0cee75a2",
    "HuggingFaceTB/SmolLM2-360M": "f8027fd0eaeea54caa13c31d31b9fdc459c38b49",
    "HuggingFaceTB/SmolLM2-1.7B": "effd688a12921b4cc83e3312b6feb579f70f9c71",
    "openai-community/gpt2": "607a30d783dfa663caf39e06633721c8d4cfcd7e",
}


def load_model(
    name: PathLike = DEFAULT_MODEL, *, revision: str | None = None, dtype: str = "float32"
) -> "LocalModel":
    """Load a causal language model from the Hugging Face Hub or a folder.

    The latest model is kept, so asking for it again costs nothing. Only safetensors weights are
    read, and a model's own code is never run.
    """
    name, dtype = os.fspath(name), str(dtype).removeprefix("torch.")
    if dtype not in DTYPES:
        raise unknown("dtype", dtype, DTYPES)
    files = sorted(Path(name).resolve().iterdir()) if os.path.isdir(name) else []
    stamp = tuple((file, file.stat().st_mtime_ns) for file in files if file.is_file())
    return _load(name, revision or PINNED.get(name), dtype, stamp)


@lru_cache(maxsize=1)
def _load(name: str, revision: str | None, dtype: str, stamp: object) -> "LocalModel":
    """`stamp` changes with a folder's files, so that a model saved anew is loaded anew."""
    from calibkit.models.hub import read_model

    return read_model(name, revision, dtype)


def as_model(model: Model | PathLike, revision: str | None = None) -> Model:
    """Take a loaded model as it is, and load a name."""
    if isinstance(model, str | os.PathLike):
        return load_model(model, revision=revision)
    if revision:
        raise CalibkitError("A loaded model has its revision already. Give it to load_model.")
    if not isinstance(model, Model):
        raise CalibkitError(
            f"A {type(model).__name__} is not a calibkit model. "
            "Give a model's name or folder, or the result of load_model."
        )
    return model
