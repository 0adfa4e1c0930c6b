import importlib.util
import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Regex, Tokenizer
from tokenizers.models import BPE
from tokenizers.pre_tokenizers import Sequence, Split

import calibkit
from calibkit import CalibkitError, load_model
from calibkit.models.local import hub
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


def test_a_model_too_large_for_its_gpu_is_pointed_to_the_processor(tiny_folder, monkeypatch):
    small = SimpleNamespace(total_memory=1000)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: small)
    with pytest.raises(CalibkitError, match=r'too large.*device="cpu" would run it'):
        hub.read_model(tiny_folder, None, "float32", "cuda:0")


def test_mistral_3_is_scored_though_it_reads_pictures_too(tmp_path):
    text = transformers.AutoConfig.from_pretrained(save_tiny(tmp_path, "mistral"))
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "head_dim": 8}
    vision = {"model_type": "pixtral", "num_attention_heads": 2, **sizes}
    config = transformers.Mistral3Config(
        text_config=text, vision_config=vision, image_token_index=401
    )
    plain = Oracle(tmp_path)
    plain.network = transformers.Mistral3ForConditionalGeneration(config).eval()
    plain.network.save_pretrained(tmp_path)
    model = load_model(tmp_path)
    scores, last, _ = model.log_probs_and_states(CONTEXTS, LABELS, "", "")
    close(scores, plain.log_probs(CONTEXTS, LABELS))
    assert last.shape == (len(CONTEXTS), text.hidden_size)


def test_another_model_that_reads_pictures_is_refused_for_that_reason(tmp_path):
    transformers.LlavaConfig().save_pretrained(tmp_path)
    with pytest.raises(CalibkitError, match="llava model, which reads pictures"):
        load_model(tmp_path)


def save_as_old_mistral(folder, vocabulary):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "head_dim": 4}
    config = transformers.MistralConfig(vocab_size=vocabulary, **sizes)
    transformers.MistralForCausalLM(config).save_pretrained(folder)
    saved = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(saved | {"transformers_version": "4.50.0"}))


def test_a_mistral_tokenizer_that_splits_wrongly_is_fixed(tmp_path, tiny):
    """Some published copies cut 'The after the T, as if it were the end of a word like can't."""
    pieces = ["'", "T", "h", "e", "'T", "he", "The", *map(str, range(100_000))]
    merges = [("h", "e"), ("T", "he"), ("'", "T")]
    backend = Tokenizer(BPE({piece: n for n, piece in enumerate([*pieces, "a"])}, merges))
    backend.pre_tokenizer = Sequence([Split(Regex(r"'T|\w+"), "isolated")])
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend).save_pretrained(tmp_path)
    save_as_old_mistral(tmp_path, 100_008)
    model = load_model(tmp_path)
    assert backend.encode("'The").tokens == ["'T", "he"]
    assert model.encoder.encode(["'The"]) == [[pieces.index("'"), pieces.index("The")]]
    assert "tokenizer" in model.settings.keys() - tiny.settings.keys()  # no earlier run is reused


@pytest.mark.release
def test_mistrals_tokenizer_is_usable_with_mistral_common_installed(tmp_path):
    """That package needs an older NumPy than the notebooks' own, so it is installed apart."""
    packages, folder = tmp_path / "packages", tmp_path / "model"
    install = ["install", "--quiet", "--target", packages, "mistral-common==1.13.1"]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    save_as_old_mistral(folder, 2**17)
    shutil.copy(packages / "mistral_common/data/tekken_240911.json", folder / "tekken.json")
    script = """import calibkit, transformers
theirs = transformers.AutoTokenizer.from_pretrained(".")
assert type(theirs).__name__ == "MistralCommonBackend"
assert calibkit.load_model(".").encoder.encode(["'The' end"]) == [theirs.encode("'The' end")]"""
    env = os.environ | {"PYTHONPATH": str(packages)}
    subprocess.run([sys.executable, "-c", script], cwd=folder, env=env, check=True)
