import importlib.util
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import calibkit
from calibkit import CalibkitError, load_model
from tests.parts import CONTEXTS, LABELS, Oracle, close, make_tokenizer, save_tiny, serving


@pytest.mark.parametrize(
    "kind, name", [("bert", "masked"), ("t5", "encoder-decoder"), ("vit", "vit")]
)
def test_other_kinds_of_model_are_refused(tmp_path, kind, name):
    transformers.AutoConfig.for_model(kind).save_pretrained(tmp_path)
    with pytest.raises(CalibkitError, match=f"{name}.*needs a causal"):
        calibkit.load_model(tmp_path)


@pytest.mark.parametrize(
    "kind, change",
    [
        ("gemma3_text", {"is_causal": False}),
        ("gemma3_text", {"use_bidirectional_attention": True}),
        ("gemma4_text", {"use_bidirectional_attention": "all"}),
    ],
)
def test_attention_that_looks_both_ways_is_refused(tmp_path, kind, change):
    transformers.AutoConfig.for_model(kind, **change).save_pretrained(tmp_path)
    with pytest.raises(CalibkitError, match=r"looks both ways.*needs a causal"):
        calibkit.load_model(tmp_path)


@pytest.mark.filterwarnings("error::calibkit.CalibkitWarning")
def test_gemma_4_is_scored_though_it_looks_both_ways_in_pictures(tmp_path):
    text = transformers.AutoConfig.from_pretrained(save_tiny(tmp_path, "gemma4"))
    assert text.use_bidirectional_attention == "vision"
    config = transformers.Gemma4Config(text_config=text.to_dict() | {"pad_token_id": 0})
    transformers.Gemma4ForConditionalGeneration(config).save_pretrained(tmp_path)
    expected = Oracle(tmp_path).log_probs(CONTEXTS, LABELS)
    close(load_model(tmp_path).log_probs(CONTEXTS, LABELS), expected)


@pytest.mark.parametrize("family", ["gemma3", "gemma4"])
def test_gemma_gets_exactly_one_start_token_whatever_its_tokenizer_adds(family, tmp_path):
    folder = save_tiny(tmp_path, family)
    expected = Oracle(folder).log_probs(CONTEXTS, LABELS)  # this tokenizer adds one
    adding = load_model(folder)
    close(adding.log_probs(CONTEXTS, LABELS), expected)

    tokenizer = make_tokenizer()
    tokenizer.bos_token = "<s>"
    tokenizer.chat_template = "{{ bos_token }}{% for m in messages %}{{ m.content }}\n{% endfor %}"
    tokenizer.save_pretrained(folder)
    assert 1 not in Oracle(folder).encode("Dull.")
    model, chat = load_model(folder), load_model(folder, chat=True)
    close(pickle.loads(pickle.dumps(model)).log_probs(CONTEXTS, LABELS), expected)
    (turn,) = chat.encoder.encode([chat.chat.render([{"role": "user", "content": "Dull."}])])
    assert turn[0] == 1 and turn.count(1) == 1
    # Only the runs whose scores have changed get new keys.
    assert ["start_token" in one.settings for one in (adding, model, chat)] == [False, True, False]


@pytest.mark.skipif(bool(importlib.util.find_spec("timm")), reason="timm is installed")
def test_a_model_that_needs_another_package_says_how_to_install_it(tmp_path):
    transformers.Gemma3nConfig().save_pretrained(tmp_path)
    with pytest.raises(CalibkitError, match=r"needs another package.*timm.*`pip install timm`"):
        load_model(tmp_path)


def test_a_model_too_large_for_memory_is_refused_before_its_weights_are_read(tmp_path):
    config = transformers.LlamaConfig(
        hidden_size=2**19, intermediate_size=2**20, num_hidden_layers=2
    )
    config.save_pretrained(tmp_path)
    with pytest.raises(CalibkitError, match=r"too large: it needs [\d.]+ GB.*smaller model"):
        calibkit.load_model(tmp_path)


def test_pickled_weights_are_never_loaded(tmp_path):
    weights = Path(save_tiny(tmp_path), "model.safetensors")
    torch.save(load_file(weights), tmp_path / "pytorch_model.bin")
    weights.unlink()
    with pytest.raises(CalibkitError, match="no safetensors"):
        calibkit.load_model(tmp_path)


def test_a_models_own_code_is_never_run(tmp_path):
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(CalibkitError, match="own code"):
        calibkit.load_model(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_missing_weights_are_not_replaced_by_random_ones(tmp_path):
    path = Path(save_tiny(tmp_path), "model.safetensors")
    kept = {
        name: weight.clone() for name, weight in load_file(path).items() if "h.1.mlp" not in name
    }
    save_file(kept, path)
    with pytest.raises(CalibkitError, match="lacks the weights"):
        calibkit.load_model(tmp_path)


def test_a_folder_saved_anew_is_a_new_model(tmp_path):
    first = calibkit.load_model(save_tiny(tmp_path, seed=1))
    assert calibkit.load_model(tmp_path) is first
    assert calibkit.load_model(save_tiny(tmp_path, seed=2)).settings != first.settings


def test_weights_are_float32_whatever_they_were_saved_in(smol):
    assert smol.engine.network.dtype == torch.float32


def test_the_hubs_refusals_each_name_their_cause(tmp_path):
    answers = {"gated": (403, "GatedRepo"), "absent": (404, "RepoNotFound"), "blocked": (403, "")}

    def respond(path):
        status, code = next((answer for name, answer in answers.items() if name in path), (404, ""))
        return status, {"X-Error-Code": code}, b""

    script = f"""import calibkit
for name in {list(answers)}:
    try: calibkit.load_model("someone/" + name)
    except calibkit.CalibkitError as error: print(error)"""
    with serving(respond) as url:
        env = os.environ | {"HF_ENDPOINT": url, "HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        lines = subprocess.check_output(
            [sys.executable, "-c", script], env=env, text=True
        ).splitlines()
    assert "is gated" in lines[0] and "hf auth login" in lines[0]
    assert "Unknown model" in lines[1] and "spelling" in lines[1]
    assert "Could not download" in lines[2] and "connection" in lines[2]


def test_a_failed_download_of_any_file_names_its_cause(tmp_path):
    """A model's name says which of its files fails, and with which status."""
    whole, sharded = Path(save_tiny(tmp_path / "whole")), Path(save_tiny(tmp_path / "sharded"))
    Oracle(whole).network.save_pretrained(sharded, max_shard_size="100KB")
    (sharded / "model.safetensors").unlink(missing_ok=True)
    cases = {
        "whole/429-model.safetensors": "too many requests",
        "whole/503-model.safetensors": "failed (HTTP 503)",
        "whole/403-model.safetensors": "refused (HTTP 403)",
        "whole/403-tokenizer_config.json": "refused (HTTP 403)",
        "sharded/403-model-00002": "refused (HTTP 403)",
        "whole/404-model.safetensors": "has no safetensors",
        "sharded/200-nothing": "loaded",
        "offline": "not all in the cache",
    }

    def respond(path):
        if "/resolve/" not in path:
            return 404, {}, b""
        _, folder, name, *_, file = path.split("/")
        status, _, failing = name.partition("-")
        if file.startswith(failing) and status != "404":
            return int(status), {}, b""
        headers = {"X-Repo-Commit": "a" * 40, "ETag": file.encode().hex()}
        if file.startswith(failing) or not (tmp_path / folder / file).exists():
            return 404, headers | {"X-Error-Code": "EntryNotFound"}, b""
        return 200, headers, (tmp_path / folder / file).read_bytes()

    names = list(cases)
    script = f"""import time, calibkit, huggingface_hub.constants
time.sleep = lambda seconds: None  # between the Hub client's tries
for name in {names}:
    huggingface_hub.constants.HF_HUB_OFFLINE = name == "offline"
    try: print(calibkit.load_model({names[0]!r} if name == "offline" else name) and "loaded")
    except calibkit.CalibkitError as error: print(error)"""
    with serving(respond) as url:
        env = os.environ | {"HF_ENDPOINT": url, "HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "0"}
        said = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
    for line, expected in zip(said.splitlines(), cases.values(), strict=True):
        assert expected in line


def test_loading_never_asks_for_kernels_from_the_hub(tmp_path, monkeypatch):
    asked, load = {}, transformers.AutoModelForCausalLM.from_pretrained

    def watched(name, **options):
        asked.update(options)
        return load(name, **options)

    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", watched)
    load_model(save_tiny(tmp_path))
    assert asked["use_kernels"] is False and asked["trust_remote_code"] is False


def test_weights_copied_over_those_of_a_loaded_model_do_not_change_it(tmp_path):
    folder, other = save_tiny(tmp_path / "a"), save_tiny(tmp_path / "b", seed=1)
    model, file = load_model(folder), Path(folder, "model.safetensors")
    before, times = model.log_probs(["One"], [" good"]), file.stat()
    with file.open("r+b") as weights:  # in place and with its old time, as `cp -p` may
        weights.write(Path(other, "model.safetensors").read_bytes())
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert model.log_probs(["One"], [" good"]) == pytest.approx(before, abs=1e-5)
    assert load_model(folder).settings == load_model(other).settings != model.settings
