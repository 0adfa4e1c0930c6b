"""Workloads, and ways to measure."""

import json
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import calibkit
from calibkit.models import PINNED
from calibkit.models.local.model import LocalModel
from calibkit.models.local.packing import PackedEngine

ROOT = Path(__file__).parents[2]
GPT2, SMOL = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"
LABELS = [" Negative", " Positive"]
STRIDE = 5
"""A baseline that runs each input alone is timed on every fifth, and its time multiplied."""

T = TypeVar("T")


def timed(work: Callable[..., T], *arguments: Any) -> tuple[float, T]:
    start = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - start, result


def peer(command: list[Any], job: list[Any]) -> Any:
    """Give a job to another process, and return its answer."""
    return json.loads(subprocess.check_output(command, input=json.dumps(job).encode()))


def workload(name: str, inputs: int, shots: int = 8) -> tuple[calibkit.Prompt, list[str]]:
    """A task's prompt, and the contexts of its first test rows."""
    task = calibkit.load_task(name)
    prompt = task.prompt(task.draw(shots, seed=0))
    return prompt, [prompt.render(text) for text in task.test["text"][:inputs]]


def load(name: str) -> LocalModel:
    model = calibkit.load_model(name)
    assert isinstance(model, LocalModel)
    return model


def cold(model: LocalModel) -> LocalModel:
    """Drop the kept prefix, so that a timing pays for it."""
    assert isinstance(model.engine, PackedEngine)
    model.engine.forget()
    return model


def untouched(model: LocalModel) -> tuple[Any, Any]:
    """The same weights and tokenizer, as transformers alone runs them."""
    source = {"pretrained_model_name_or_path": model.name, "revision": PINNED.get(model.name)}
    network = AutoModelForCausalLM.from_pretrained(**source, dtype=torch.float32)
    return network, AutoTokenizer.from_pretrained(**source)


@torch.inference_mode()
def loop(network: Any, contexts: list[list[int]], tokenizer: Any, last_only: bool = False) -> Any:
    """One call for each context. With `last_only`, the output layer skips the other tokens."""
    labels = [token for (token,) in tokenizer(LABELS).input_ids]
    outputs = (network(torch.tensor([ids]), logits_to_keep=int(last_only)) for ids in contexts)
    return np.array([one.logits[0, -1].log_softmax(-1)[labels].tolist() for one in outputs])
