"""Families outside the packed engine: their prompt runs once, or they fall back with a word."""

import warnings
from contextlib import contextmanager

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from calibkit import CalibkitWarning, load_model
from calibkit.models.local import plain, reuse
from tests.parts import LABELS, PREFIX, UNPACKED, Oracle, close, phrases, save_tiny

PROMPT = PREFIX * 4
CONTEXTS = [f"{PROMPT}{'Fine. ' * (n % 5)}No {n}\nSentiment:" for n in range(10)]
MANY = [f" label number {n} of many" for n in range(6)]


@contextmanager
def passes(model):
    """The shape of each pass's tokens."""
    seen, embedding = [], model.engine.network.get_input_embeddings()
    with embedding.register_forward_pre_hook(lambda _, ids: seen.append(ids[0].shape)):
        yield seen


def tokens(shapes):
    return sum(shape.numel() for shape in shapes)


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory):
    folder = save_tiny(tmp_path_factory.mktemp("hybrid"), "qwen3_5")
    return load_model(folder), Oracle(folder)


@pytest.mark.filterwarnings("error::calibkit.CalibkitWarning")
@pytest.mark.parametrize("family", sorted(UNPACKED - {"mamba"}))
def test_labels_states_and_answers_all_go_on_from_one_run_of_the_prompt(family, tmp_path):
    folder = save_tiny(tmp_path, family)
    model, oracle = load_model(folder), Oracle(folder)
    model.engine.reuses = False
    whole = model.log_probs_and_states(CONTEXTS, MANY, PROMPT, "\nSentiment:")
    model.engine.reuses = True
    close(model.log_probs(CONTEXTS[:5], MANY), oracle.log_probs(CONTEXTS[:5], MANY))
    prompt = model.count_tokens([PROMPT])[0]
    with passes(model) as seen:
        ours = model.log_probs_and_states(CONTEXTS, MANY, PROMPT, "\nSentiment:")
        answers = model.generate(CONTEXTS, [np.argmax, np.argmin], 4)
    close(np.hstack(ours), np.hstack(whole))
    assert sum(shape[1] >= prompt - 1 for shape in seen) <= 1
    for context, (greedy, contrary) in zip(CONTEXTS[::3], answers[::3], strict=True):
        ids = oracle.encode(context)
        assert greedy == oracle.line(context, oracle.greedy(ids, 4))
        unlikely = int(oracle.rows(ids)[-1].argmin())
        assert contrary == oracle.line(context, oracle.greedy([*ids, unlikely], 3))


def test_an_input_runs_once_for_many_long_labels_and_once_for_a_whole_answer(hybrid):
    model, contexts = hybrid[0], [PROMPT + word * 30 for word in (" good", " bad")]
    inputs = sum(model.count_tokens(contexts)) - 2 * model.count_tokens([PROMPT])[0]
    for work, further in (
        (lambda: model.log_probs(contexts, MANY), 2 * sum(model.count_tokens(MANY))),
        (lambda: model.generate(contexts, [np.argmax], 6), 2 * 6),
    ):
        work()
        with passes(model) as seen:
            work()
        assert inputs <= tokens(seen) <= inputs + further + 4


def test_a_short_pass_is_not_padded_to_a_whole_chunk_of_mamba_2(tmp_path):
    model, sizes = load_model(save_tiny(tmp_path, "granite4")), []
    mixer = model.engine.network.model.layers[0].mamba
    mixer.register_forward_pre_hook(lambda *_: sizes.append(mixer.chunk_size))
    with passes(model) as seen:
        model.log_probs([PROMPT * 4 + text for text in ("Dull.", "Fun.")], [" good"])
    assert sizes == [min(shape[1], 256) for shape in seen] and min(sizes) < 8 and max(sizes) == 256


def test_the_prompt_is_kept_even_if_inputs_come_one_at_a_time(hybrid):
    model, oracle = hybrid
    model.engine.forget()
    for context in CONTEXTS[:2]:
        model.log_probs([context], [" good"])
    with passes(model) as seen:
        scores = model.log_probs(CONTEXTS[2:3], [" good"])
    close(scores, oracle.log_probs(CONTEXTS[2:3], [" good"]))
    assert tokens(seen) < model.count_tokens([PROMPT])[0] / 2


def test_a_pass_holds_only_so_many_tokens_and_copies_of_the_cache(hybrid, monkeypatch):
    model, contexts = hybrid[0], [f"{PROMPT}No {n}\nSentiment:" for n in range(100, 400)]
    expected = model.log_probs(contexts, [" good"])
    with passes(model) as seen:
        model.log_probs(contexts, [" good"])
    assert max(shape.numel() for shape in seen) <= plain.BATCH_TOKENS < tokens(seen)
    keys_and_values = model.count_tokens([PROMPT])[0] * 2 * 2 * 16 * 4
    monkeypatch.setattr(reuse, "CACHE_BYTES", 5 * keys_and_values / plain.BATCH_TOKENS)
    with passes(model) as seen:
        close(model.log_probs(contexts, [" good"]), expected)
    assert max(shape[0] for shape in seen) in (3, 4)


@given(st.lists(phrases.map("".join), min_size=1, max_size=5), st.sampled_from([3, 40, 768]))
def test_order_number_batches_and_earlier_calls_change_nothing(hybrid, inputs, size):
    (model, oracle), contexts = hybrid, [PREFIX[: size % 41] + one for one in inputs]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plain, "BATCH_TOKENS", size)
        patch.setattr(reuse, "PASS_TOKENS", size // 10)
        close(model.log_probs(contexts, LABELS[1:4]), oracle.log_probs(contexts, LABELS[1:4]))
    assert model.engine.reuses


def forgetful(cache, lines):
    """It is right for short prompts only, as a cache with a faulty window would be."""
    transformers.Cache.reorder_cache(cache, lines)
    if cache.get_seq_length() > 64:
        cache.layers[0].values = torch.zeros_like(cache.layers[0].values)


def missing(cache, lines):
    raise NotImplementedError


@pytest.mark.parametrize("fault, said", [(forgetful, "changes scores by"), (missing, "cannot be")])
def test_a_faulty_cache_is_noticed_once_and_changes_no_score(fault, said, tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.DynamicCache, "reorder_cache", fault)
    folder = save_tiny(tmp_path, "falcon")
    model, oracle = load_model(folder), Oracle(folder)
    with pytest.warns(CalibkitWarning, match=f"this falcon model {said}.*much slower"):
        for contexts in ([PREFIX + "Dull.", PREFIX + "Fun."], CONTEXTS[:3]):
            close(model.log_probs(contexts, LABELS), oracle.log_probs(contexts, LABELS))
    with warnings.catch_warnings(action="error", category=CalibkitWarning):
        model.log_probs([PROMPT * 2], LABELS)
