"""The path that a GPU takes. Only the first test needs one."""

import numpy as np
import pytest
import torch

from calibkit import CalibkitError, CalibkitWarning, load_model
from calibkit.models.local import hub, onednn
from calibkit.models.local.plain import BATCH_TOKENS, GPU_BATCH_TOKENS
from calibkit.models.local.tokens import Request
from tests.parts import CONTEXTS, FAMILIES, LABELS, Oracle, close, save_tiny

GPU = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else None


@pytest.mark.skipif(not GPU, reason="needs a GPU")
@pytest.mark.parametrize("family", FAMILIES)
def test_a_gpu_scores_and_generates_as_the_cpu_does(tmp_path, family):
    folder = save_tiny(tmp_path, family)
    gpu, cpu = (load_model(folder, device=device) for device in (GPU, "cpu"))
    ours, theirs = (model.log_probs_and_states(CONTEXTS, LABELS, "", "") for model in (gpu, cpu))
    close(np.hstack(ours), np.hstack(theirs))
    assert gpu.generate(CONTEXTS, [np.argmax], 4) == cpu.generate(CONTEXTS, [np.argmax], 4)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_every_tensor_of_a_pack_follows_the_weights_to_their_device(tmp_path, family):
    engine = load_model(save_tiny(tmp_path, family), dtype="bfloat16").engine
    engine.network.to("meta")
    requests = [Request([1, 2, 3, 4], 2), Request([1, 2, 5])]
    ((_, read),) = engine.batches(requests)
    assert read(requests)[0].device.type == "meta" and engine.size == GPU_BATCH_TOKENS


@pytest.mark.parametrize("family", ["llama", "bloom"])
def test_packs_shrink_until_they_fit_the_memory(tmp_path, family):
    folder = save_tiny(tmp_path, family)
    model, plain, room, refused = load_model(folder), Oracle(folder), [70], []

    def limited(module, ids):
        if ids[0].numel() > room[0]:
            refused.append(ids[0].numel())
            raise torch.OutOfMemoryError("CUDA out of memory")

    model.engine.network.get_input_embeddings().register_forward_pre_hook(limited)
    close(model.log_probs(CONTEXTS, LABELS), plain.log_probs(CONTEXTS, LABELS))
    assert refused and model.engine.size == BATCH_TOKENS >> len(refused) >= 64
    room[0] = 0
    with pytest.raises(CalibkitError, match="ran out of memory on cpu"):
        model.log_probs(CONTEXTS, LABELS)


def test_a_gpu_is_chosen_if_there_is_one_and_the_user_may_choose_otherwise(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_arch_list", list)  # or a real card is asked for its age
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(CalibkitError, match="no device 'cuda'"):  # a card without its driver
        hub.pick_device("cuda")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert hub.pick_device(None) == "cpu" and hub.pick_device("cuda") == "cuda:0"
    monkeypatch.delenv("CALIBKIT_DEVICE")
    assert [hub.pick_device(name) for name in (None, "cuda:1")] == ["cuda:0", "cuda:1"]
    with pytest.raises(CalibkitError, match="no device 'cuda:2'"):
        hub.pick_device("cuda:2")


def test_the_flags_reach_the_model(command, tiny_folder):
    flags = ["run", "--model", tiny_folder, "--seeds", "0", "--test-size", "2", "--json"]
    assert '"dtype": "bfloat16"' in command(*flags, "--dtype", "bfloat16", "--device", "cpu").out
    assert "no device 'abacus'" in command(*flags, "--device", "abacus").err


def test_a_gpu_too_old_for_pytorch_is_passed_over_or_refused(monkeypatch):
    monkeypatch.delenv("CALIBKIT_DEVICE")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    capability = (6, 1)
    with pytest.warns(CalibkitWarning, match=r"too old.* 6\.1, and 7\.5 is needed.* on cpu"):
        assert hub.pick_device(None) == "cpu"
    with pytest.raises(CalibkitError, match="too old"):
        hub.pick_device("cuda")
    capability = (8, 6)
    assert hub.pick_device(None) == "cuda:0"


@pytest.mark.parametrize("family", ["gpt2", "llama", "gemma2", "bloom"])
def test_half_precision_makes_no_ties_among_the_likeliest_tokens(tmp_path, family):
    folder = save_tiny(tmp_path, family)
    half = load_model(folder, dtype="bfloat16").next_log_probs(CONTEXTS)
    assert all(len(set(np.sort(row)[-40:])) == 40 for row in half)
    assert np.abs(half - load_model(folder).next_log_probs(CONTEXTS)).mean() < 0.1


@pytest.mark.parametrize("able", [False, True])
def test_bfloat16_on_a_processor_without_it_is_pointed_out(tiny_folder, monkeypatch, recwarn, able):
    features = dict(onednn.processor()) | {
        name: able for name in onednn.processor() if "bf16" in name
    }
    monkeypatch.setattr(onednn, "processor", lambda: features | {"bf16": able})
    load_model(tiny_folder, dtype="bfloat16")
    assert any("over 80 times as slow" in str(one.message) for one in recwarn) != able
