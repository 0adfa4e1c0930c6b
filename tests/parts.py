"""Real parts, made small: tokenizers, random models, a plain forward pass and a web server."""

import copy
import http.server
import os
import threading
from contextlib import contextmanager
from pathlib import Path

import nbformat
import numpy as np
import pytest
import torch
import transformers
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from calibkit.calibration.evidence import FIELDS, StoredEvidence
from calibkit.files import data_path

ROOT = Path(__file__).parents[1]
END = "<|endoftext|>"

_LLAMA = {"intermediate_size": 48, "num_key_value_heads": 2}
_GEMMA = _LLAMA | {"head_dim": 16, "sliding_window": 8, "query_pre_attn_scalar": 4}
_FACTORS = {"short_factor": [1.0, 1.1, 1.2, 1.3], "long_factor": [2.0, 3.0, 4.0, 5.0]}
_LONGROPE = {
    "original_max_position_embeddings": 128,
    "rope_parameters": {"rope_type": "longrope", "rope_theta": 1e4, **_FACTORS},
}
_LINEAR_THEN_FULL = ["linear_attention", "full_attention"]
_DELTA = {
    "head_dim": 16,
    **{f"linear_{part}_head_dim": 8 for part in ("key", "value")},
    **{f"linear_num_{part}_heads": 2 for part in ("key", "value")},
}
_MAMBA2 = {"mamba_n_heads": 4, "mamba_d_state": 8, "num_local_experts": 2}
_GEMMA4 = {
    "head_dim": 8,
    "global_head_dim": 16,
    "sliding_window": 8,
    "layer_types": ["sliding_attention", "full_attention"],
    "vocab_size_per_layer_input": 402,
    "hidden_size_per_layer_input": 8,
    "final_logit_softcapping": 2.0,
}
FAMILIES = {
    "gpt2": ("gpt2", {}),
    "llama": ("llama", _LLAMA),
    "gpt_neox": ("gpt_neox", {"intermediate_size": 48}),
    "opt": ("opt", {"ffn_dim": 48, "word_embed_proj_dim": 16, "init_std": 0.3}),
    "qwen2": ("qwen2", _LLAMA),
    "qwen3": ("qwen3", _LLAMA | {"head_dim": 16}),
    "gemma": ("gemma", _LLAMA | {"head_dim": 16}),
    "mistral": ("mistral", _LLAMA | {"sliding_window": None}),
    "mistral_sliding": ("mistral", _LLAMA | {"sliding_window": 8}),
    "gemma2": ("gemma2", _GEMMA | {"attn_logit_softcapping": 0.5, "final_logit_softcapping": 2.0}),
    "gemma3": ("gemma3_text", _GEMMA | {"layer_types": ["sliding_attention", "full_attention"]}),
    "phi3": ("phi3", _LLAMA | {"sliding_window": 8}),
    "phi3_longrope": ("phi3", _LLAMA | _LONGROPE),
    "olmo2": ("olmo2", _LLAMA),
    "smollm3": ("smollm3", _LLAMA | {"no_rope_layers": [1, 0]}),
    "bloom": ("bloom", {}),
    "mamba": ("mamba", {"state_size": 4}),
    "falcon": ("falcon", {}),
    "qwen3_5": ("qwen3_5_text", _LLAMA | _DELTA | {"layer_types": _LINEAR_THEN_FULL}),
    "lfm2": ("lfm2", _LLAMA | {"layer_types": ["conv", "full_attention"]}),
    "granite4": ("granitemoehybrid", _LLAMA | _MAMBA2 | {"layer_types": _LINEAR_THEN_FULL}),
    "gemma4": ("gemma4_text", _LLAMA | _GEMMA4 | {"use_bidirectional_attention": "vision"}),
}
UNPACKED = {"bloom", "mamba", "falcon", "qwen3_5", "lfm2", "granite4", "gemma4"}


def make_tokenizer(sentencepiece=False, adds_start=False):
    tokenizer = Tokenizer(models.BPE())
    if sentencepiece:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        tokenizer.decoder = decoders.Metaspace(prepend_scheme="first")
        alphabet = [chr(code) for code in (10, *range(33, 127))]
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    corpus = data_path("samples", "sentiment_test.csv").read_text().splitlines()
    corpus += ["Review: good bad enough", "Sentiment: Negative Positive"] * 30
    trainer = trainers.BpeTrainer(
        vocab_size=400, special_tokens=[END, "<s>"], initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(corpus, trainer)
    if adds_start := adds_start or sentencepiece:
        tokenizer.post_processor = processors.TemplateProcessing(
            "<s> $A", special_tokens=[("<s>", 1)]
        )
    start = "<s>" if adds_start else END
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token=start, eos_token=END
    )


def save_tiny(
    folder, family="gpt2", *, sentencepiece=False, window=512, seed=0, change=None, layers=2
):
    """Large random weights, so that a wrong mask or position changes the scores a lot."""
    kind, options = FAMILIES[family]
    sizes = {"vocab_size": 402, "hidden_size": 32, "num_attention_heads": 4}
    config = transformers.AutoConfig.for_model(
        kind,
        **sizes,
        num_hidden_layers=layers,
        **copy.deepcopy(options),
        max_position_embeddings=window,
        initializer_range=0.3,
        bos_token_id=0,
        eos_token_id=0,
        pad_token_id=None,
    )
    torch.manual_seed(seed)
    network = transformers.AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        for weight in network.parameters():
            if weight.ndim == 1:  # norms and biases start as ones and zeros, which hide mistakes
                weight += 0.2 * torch.randn_like(weight)
        if change:
            change(network)
    network.save_pretrained(folder)
    make_tokenizer(sentencepiece, adds_start="gemma" in kind).save_pretrained(folder)
    return str(folder)


class Oracle:
    """transformers alone: one forward pass for each input and label."""

    def __init__(self, name, revision=None):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name, revision=revision)
        self.network = transformers.AutoModelForCausalLM.from_pretrained(
            name, revision=revision, dtype=torch.float32, attn_implementation="eager"
        )

    def encode(self, text):
        return self.tokenizer.encode(text, split_special_tokens=True)

    @torch.no_grad()
    def rows(self, ids):
        return self.network(torch.tensor([ids]), use_cache=False).logits[0].log_softmax(-1).numpy()

    def score(self, ids, given):
        rows = self.rows(ids)
        return sum(float(rows[i - 1, ids[i]]) for i in range(given, len(ids)))

    def log_probs(self, contexts, continuations):
        return np.array(
            [
                [self.score(self.encode(c + w), len(self.encode(c))) for w in continuations]
                for c in contexts
            ]
        )

    def greedy(self, ids, count):
        ids = torch.tensor([ids])
        output = self.network.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, do_sample=False
        )
        return output[0].tolist()

    def line(self, context, ids):
        """The first line of what `ids` add to the context."""
        before, after = (
            self.tokenizer.decode(tokens, clean_up_tokenization_spaces=False)
            for tokens in (self.encode(context), ids)
        )
        return after[len(before) :].split("\n")[0].split(END)[0]


def needs(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@contextmanager
def serving(respond):
    """A server on loopback. `respond(path)` gives a status, headers and a body."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = respond(self.path)
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *args):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def evidence_from(**arrays):
    """Evidence from arrays, with no model."""
    evidence = StoredEvidence({"class_prior": None, "reviewed": None} | arrays, "None is given.")
    evidence.has_states = any("states" in FIELDS[name] for name in arrays)
    return evidence


def notebook_cells(number, *tags):
    """The source of a notebook's cells that have any of these tags."""
    (path,) = (ROOT / "notebooks").glob(f"{number}*.ipynb")
    cells = nbformat.read(path, 4).cells
    return [cell.source for cell in cells if set(tags) & set(cell.metadata.get("tags", []))]


PREFIX = "Review: A warm film.\nSentiment: Positive\n\nReview: "


TEXTS = ["Dull.", "Dull. Very dull.", "A fine cast, and a story that goes on and on.", "", "Dull."]
CONTEXTS = [f"{PREFIX}{text}\nSentiment:" for text in TEXTS]


LABELS = [" good", " bad", " good enough", " good grief, no", " Negative"]


def close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, atol=1e-3, rtol=0)


phrases = st.lists(st.sampled_from([" a", " good", " film", " é", " zq"]), min_size=1, max_size=12)


def assert_same_runs(ours, theirs):
    assert list(ours["key"]) == list(theirs["key"])
    for a, b in zip(ours["record"], theirs["record"], strict=True):
        assert a.get("predictions") == b.get("predictions") and a["gold"] == b["gold"]
        for name in ("log_probs", "content_free_log_probs"):
            np.testing.assert_allclose(a.get(name, 0), b.get(name, 0), atol=1e-3, rtol=0)
