"""The engine against plain forward passes, and the ways in which similar tools have gone wrong."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

import calibkit
from calibkit import CalibkitError
from calibkit.models.local import attention, onednn, plain
from calibkit.models.local import model as local
from calibkit.models.local.packing import PackedEngine
from calibkit.models.local.reuse import ReusingEngine
from tests.parts import (
    CONTEXTS,
    END,
    FAMILIES,
    LABELS,
    PREFIX,
    UNPACKED,
    Oracle,
    close,
    phrases,
    save_tiny,
)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_scores_and_generates_as_plain_passes_do(family, tmp_path, monkeypatch):
    folder = save_tiny(tmp_path, family)
    model, oracle = calibkit.load_model(folder), Oracle(folder)
    assert type(model.engine) is (ReusingEngine if family in UNPACKED else PackedEngine)
    expected = oracle.log_probs(CONTEXTS, LABELS)
    close(model.log_probs(CONTEXTS, LABELS), expected)
    lines = [[oracle.line(c, oracle.greedy(oracle.encode(c), 4))] for c in CONTEXTS]
    assert model.generate(CONTEXTS, [np.argmax], 4) == lines
    monkeypatch.setattr(plain, "BATCH_TOKENS", 7)  # the prefix and each input span several packs
    close(model.log_probs(["Other"], LABELS), oracle.log_probs(["Other"], LABELS))
    close(model.log_probs(CONTEXTS, LABELS), expected)
    # Mamba's cache is wrong for several new tokens at once, so that family falls back.
    assert family not in UNPACKED - {"mamba"} or model.engine.reuses


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("route", ["oneDNN", "default", "no private kernel"])
def test_every_route_gives_the_plain_scores_for_prompts_beyond_a_window(
    family, route, tmp_path, monkeypatch
):
    if route == "oneDNN" and not torch.backends.mkldnn.is_available():
        pytest.skip("this build of torch has no oneDNN")
    monkeypatch.setattr(onednn, "is_faster", lambda: route == "oneDNN")
    if route == "no private kernel":
        monkeypatch.setattr(attention, "flash_agrees", lambda: False)
    folder = save_tiny(tmp_path, family)
    model, oracle = calibkit.load_model(folder), Oracle(folder)
    reordered = any(isinstance(one, onednn.Linear) for one in model.engine.network.modules())
    assert reordered == (route == "oneDNN" and family not in UNPACKED)
    for prefix in ("", PREFIX * 6):  # Phi-3's long positions begin in between
        contexts = [prefix + context for context in [*CONTEXTS, PREFIX + "Fun, and more." * 4]]
        close(model.log_probs(contexts, LABELS[1:3]), oracle.log_probs(contexts, LABELS[1:3]))


def test_gemma_3_with_a_vision_tower_is_packed_too(tmp_path):
    text = transformers.AutoConfig.from_pretrained(save_tiny(tmp_path, "gemma3"))
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "image_size": 16}
    config = transformers.Gemma3Config(
        text_config=text.to_dict(), vision_config=vision | {"patch_size": 4}, mm_tokens_per_image=4
    )
    transformers.Gemma3ForConditionalGeneration(config).save_pretrained(tmp_path)
    model = calibkit.load_model(tmp_path)
    assert isinstance(model.engine, PackedEngine)
    close(model.log_probs(CONTEXTS, LABELS), Oracle(tmp_path).log_probs(CONTEXTS, LABELS))


def test_a_soft_cap_is_kept_on_the_plain_path_too(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "can_pack", lambda config: False)
    folder = save_tiny(tmp_path, "gemma2")
    close(
        calibkit.load_model(folder).log_probs(CONTEXTS, LABELS),
        Oracle(folder).log_probs(CONTEXTS, LABELS),
    )


pieces = st.sampled_from([*" \n\n:'1é好", "  ", "111", "good", " bad", "s", "Sentiment", "a" * 45])
pasted = st.lists(pieces, min_size=1, max_size=60).map("".join)


@settings(max_examples=150)
@given(st.lists(pasted, min_size=1, max_size=3), st.lists(pieces, min_size=1, max_size=3))
def test_a_label_on_a_contexts_end_has_the_tokens_of_the_whole_text(
    gpt2, smol, sentencepiece, contexts, ends
):
    labels = ["".join(ends) + "x", " good"]
    for encoder in (gpt2.encoder, smol.encoder, sentencepiece[0].encoder):
        texts = ["Review: " + context for context in contexts]
        wholes = encoder.encode([text + label for text in texts for label in labels])
        assert [[*r.tokens, r.last] for r in encoder.requests(texts, labels)] == wholes


def test_the_text_tokenised_for_many_labels_does_not_grow_with_the_prompt(tiny, monkeypatch):
    seen, encode = [], tiny.encoder.encode
    monkeypatch.setattr(tiny.encoder, "encode", lambda texts: seen.extend(texts) or encode(texts))
    tiny.encoder.requests(
        [PREFIX * 100 + context for context in CONTEXTS], [f" {n}" for n in range(100)]
    )
    assert sum(len(text) > 200 for text in seen) == len(CONTEXTS)


@pytest.mark.parametrize("name", ["gpt2", "smol"])
def test_real_models_score_and_generate_as_plain_passes_do(name, request):
    model = request.getfixturevalue(name)
    oracle = Oracle(model.name, model.settings["revision"])
    labels = [" Positive", " not altogether unenjoyable"]
    assert isinstance(model.engine, PackedEngine)
    close(model.log_probs(CONTEXTS[:4], labels), oracle.log_probs(CONTEXTS[:4], labels))
    contexts = [CONTEXTS[0], "The capital of France is", "The capital of France is Paris"]
    lines = [[oracle.line(c, oracle.greedy(oracle.encode(c), 5))] for c in contexts]
    assert model.generate(contexts, [np.argmax], 5) == lines


@given(st.lists(phrases.map("".join), min_size=1, max_size=6), st.sampled_from([3, 40, 768]))
def test_order_number_packing_and_earlier_calls_change_nothing(tiny, oracle, contexts, size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plain, "BATCH_TOKENS", size)
        patch.setattr(local, "CHUNK_CHARACTERS", 5 * size)
        close(tiny.log_probs(contexts, LABELS[1:3]), oracle.log_probs(contexts, LABELS[1:3]))


def test_the_prefix_runs_once_even_across_calls(tiny):
    seen = []
    embedding = tiny.engine.network.get_input_embeddings()
    prefix = "A long shared prompt. " * 12
    tiny.log_probs([prefix + "x", prefix + "yy"], [" good"])
    with embedding.register_forward_hook(lambda _, ids, out: seen.append(ids[0].numel())):
        tiny.log_probs([prefix + "zq", prefix + "qz"], [" good", " bad"])
    assert 0 < sum(seen) <= 6 < tiny.count_tokens([prefix])[0]


def test_a_long_input_runs_once_for_all_labels_and_a_pack_at_a_time(tiny, oracle, monkeypatch):
    monkeypatch.setattr(plain, "BATCH_TOKENS", 64)
    contexts, seen = ["Short.", "Long" + " good" * 400, "Last."], []
    embedding = tiny.engine.network.get_input_embeddings()
    with embedding.register_forward_hook(lambda _, ids, out: seen.append(ids[0].numel())):
        scores = tiny.log_probs(contexts, LABELS)
    close(scores, oracle.log_probs(contexts, LABELS))
    assert max(seen) <= 64 and sum(seen) < 500


@pytest.fixture(scope="module")
def sentencepiece(tmp_path_factory):
    folder = save_tiny(tmp_path_factory.mktemp("sp"), "llama", sentencepiece=True)
    return calibkit.load_model(folder), Oracle(folder)


def test_a_label_gains_no_stray_token_on_sentencepiece(sentencepiece):
    model, oracle = sentencepiece
    whole, context = oracle.encode("Sentiment:\ngood"), oracle.encode("Sentiment:\n")
    assert oracle.encode("good")[1:] != whole[len(context) :]
    close(model.log_probs(["Sentiment:\n"], ["good"]), [[oracle.score(whole, len(context))]])
    close(model.log_probs(CONTEXTS, LABELS), oracle.log_probs(CONTEXTS, LABELS))
    assert model.decode(oracle.encode("a good")[-1:]) == " good"


def test_the_boundary_moves_back_over_a_space_or_a_spanning_token(tiny, oracle):
    expected = oracle.log_probs(["Review:"], [" good", " 7"])
    close(tiny.log_probs(["Review: "], ["good", "7"]), expected)
    close(tiny.log_probs(["Review: g"], ["ood"]), expected[:, :1])


def test_there_is_exactly_one_start_token_where_the_model_expects_it(sentencepiece, tiny):
    model, _ = sentencepiece
    for text in ("good", "<s>good"):
        (tokens,) = model.encoder.encode([text])
        assert tokens[0] == 1 and tokens.count(1) == 1
    assert 0 not in tiny.encoder.encode(["good"])[0]


def test_an_empty_context_works(sentencepiece, tiny, oracle):
    close(tiny.log_probs([""], [" good"]), [[oracle.score([0, *oracle.encode(" good")], 1)]])
    model, plain = sentencepiece
    close(model.log_probs([""], ["good"]), [[plain.score(plain.encode("good"), 1)]])


def test_what_exceeds_the_window_is_refused_and_what_fills_it_is_not(tiny):
    assert tiny.log_probs([" good" * 511], [" bad"]).shape == (1, 1)
    with pytest.raises(CalibkitError, match=r"513 tokens, but .* takes 512"):
        tiny.log_probs([" good" * 512], [" bad"])


def test_labels_that_share_their_first_token_are_told_apart(tiny, oracle):
    labels = [" good film", " good bad"]
    scores = tiny.log_probs(CONTEXTS[:1], labels)
    close(scores, oracle.log_probs(CONTEXTS[:1], labels))
    assert abs(scores[0, 0] - scores[0, 1]) > 0.01


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_gives_finite_scores_near_the_full_ones(tiny_folder, oracle, dtype):
    scores = calibkit.load_model(tiny_folder, dtype=dtype).log_probs(CONTEXTS, LABELS[:2])
    np.testing.assert_allclose(scores, oracle.log_probs(CONTEXTS, LABELS[:2]), atol=0.5)


def test_nan_is_an_error_and_never_a_prediction(tmp_path):
    folder = save_tiny(
        tmp_path, change=lambda network: network.lm_head.weight[300].fill_(torch.nan)
    )
    with pytest.raises(CalibkitError, match="NaN"):
        calibkit.load_model(folder).log_probs(["good"], [" bad"])


def test_a_special_token_in_a_text_stays_text(tiny, oracle):
    assert 0 in oracle.tokenizer.encode(END) and 0 not in tiny.encoder.encode([END])[0]
    close(tiny.log_probs([f"a {END} b"], LABELS), oracle.log_probs([f"a {END} b"], LABELS))


@pytest.mark.parametrize(
    "contexts, continuations",
    [
        ("text", ["a"]),
        (["text"], "a"),
        ([None], ["a"]),
        (["a"], []),
        (["a"], [""]),
        (["\ud800"], ["a"]),
    ],
)
def test_arguments_that_cannot_be_scored_are_refused(tiny, contexts, continuations):
    with pytest.raises(CalibkitError):
        tiny.log_probs(contexts, continuations)


def test_no_inputs_give_an_empty_array(tiny):
    assert tiny.log_probs([], LABELS).shape == (0, len(LABELS))


OPERATORS = [
    ("aten", "_scaled_dot_product_flash_attention_for_cpu"),
    ("mkldnn", "_linear_pointwise"),
    ("mkldnn", "_reorder_linear_weight"),
]


@pytest.mark.parametrize("library, name", OPERATORS)
@pytest.mark.parametrize("fault", ["missing", "other arguments", "other results"])
def test_scoring_does_without_a_private_operator_of_torch(
    tmp_path, monkeypatch, library, name, fault
):
    operators = getattr(torch.ops, library)
    real = getattr(operators, name, None)

    def doubled(first, *rest, **options):
        return real(2 * first, *rest, **options)

    changed = {"other arguments": lambda: None, "other results": doubled}
    rest = {
        one: getattr(operators, one, None)
        for where, one in OPERATORS
        if one != name and where == library
    }
    checks = (attention.flash_agrees, onednn.is_faster)
    folder = save_tiny(tmp_path, "llama")
    expected = Oracle(folder).log_probs(CONTEXTS, LABELS)
    with monkeypatch.context() as patch:
        present = rest | ({name: changed[fault]} if fault in changed else {})
        patch.setattr(torch.ops, library, SimpleNamespace(**present))
        for check in checks:
            check.cache_clear()
        try:
            assert not checks[library == "mkldnn"]()
            close(calibkit.load_model(folder).log_probs(CONTEXTS, LABELS), expected)
        finally:
            for check in checks:
                check.cache_clear()
    assert attention.flash_agrees()
