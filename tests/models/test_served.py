"""Served models: a real llama-server against local scores, and servers that misbehave."""

import json
import logging
import pickle
import sys
import time
import traceback
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax

from calibkit import (
    CalibkitError,
    CalibkitWarning,
    FewShotClassifier,
    FewShotGenerator,
    choose,
    load_model,
    load_results,
    load_task,
    sweep,
)
from calibkit.errors import NoRoomError
from calibkit.files import fingerprint
from calibkit.lessons import widgets
from calibkit.models.cache import Cache, CachedModel
from calibkit.models.served.client import takes_openai_key
from calibkit.own_data.panel import TablePanel
from tests.parts import CONTEXTS, END, LABELS, Oracle, assert_same_runs, save_tiny
from tests.servers import StandIn, free_port, llama_program, llama_server, write_gpt2

TASK = load_task("sample_sentiment")
TEXTS, EXAMPLES = TASK.test["text"][:10], (TASK.train["text"][:4], TASK.train["label"][:4])
SMALL = {"shots": 1, "seeds": [0, 1, 2], "test_size": 3}
KEY = "sk-made-up-0123456789"


@pytest.fixture(scope="module")
def weights(tmp_path_factory, gpt2):
    llama_program()
    weights = tmp_path_factory.mktemp("llama") / "gpt2.gguf"
    write_gpt2(Oracle(gpt2.name, gpt2.settings["revision"]), weights)
    yield weights
    weights.unlink()


@pytest.fixture(scope="module")
def llama(weights):
    with llama_server(weights) as address:
        yield address


@pytest.mark.parametrize("by", ["letter", "text"])
def test_llama_server_answers_multiple_choice_as_the_local_model_does(llama, gpt2, by):
    questions = pd.DataFrame({"question": ["What barks?"], "A": "a cat", "B": "a dog", "C": "hens"})
    methods = ["none", "contextual", "all_orders" if by == "letter" else "per_character"]
    served, local = (
        np.stack(choose(questions, model, by=by, calibration=methods, progress=False)["proba"])
        for model in (load_model("gpt2", base_url=llama), gpt2)
    )
    np.testing.assert_allclose(served, local, atol=0.01)


def test_llama_server_as_a_router_gives_the_same_scores_and_the_models_window(weights, gpt2):
    with llama_server(weights, router=True) as address:
        model = load_model("gpt2", base_url=address)
        scores = model.log_probs(CONTEXTS[:1], LABELS[:3])
        assert model.window == 1024
    np.testing.assert_allclose(scores, gpt2.log_probs(CONTEXTS[:1], LABELS[:3]), atol=0.02)


@pytest.mark.parametrize("calibration", ["none", "contextual"])
@pytest.mark.parametrize("words", [("Negative", "Positive"), ("unenjoyable", "very good")])
def test_llama_server_gives_gpt2s_local_probabilities(llama, gpt2, calibration, words):
    options = {"template": TASK.prompt().template, "calibration": calibration}
    options["labels"] = dict(zip(TASK.classes, words, strict=True))
    served, local = (
        FewShotClassifier(model, **options).fit(*EXAMPLES).predict_proba(TEXTS[:6])
        for model in (load_model("gpt2", base_url=llama), gpt2)
    )
    np.testing.assert_allclose(served, local, atol=5e-3, rtol=0)


def test_llama_server_reveals_rare_labels_and_half_characters_and_keeps_text_as_text(llama, gpt2):
    contexts = [f"a {END} b\nAnswer:", "好好好好", "Review: "]
    labels = [" Zanzibar", "好", " good"]
    model = load_model("gpt2", base_url=llama)
    np.testing.assert_allclose(
        model.log_probs(contexts, labels), gpt2.log_probs(contexts, labels), atol=0.05
    )
    assert model.window == 1024 and model.count_tokens(contexts) == gpt2.count_tokens(contexts)
    with pytest.raises(NoRoomError):
        model.log_probs([" good" * 1100], [" bad"])


@pytest.mark.parametrize("labels", [["good", "dreadful"], ["unenjoyable", "dreadful"]])
def test_a_served_chat_model_gives_the_local_scores_for_labels_of_several_tokens(
    llama, gpt2, labels
):
    model = load_model("gpt2", base_url=llama, chat=True)
    fitted = FewShotClassifier(model, template="{text} {label}", calibration="none")
    proba = fitted.fit(["Fun.", "Dull."], labels).predict_proba(["Slow."])
    context = "user:\nFun.\nassistant: {}\nuser:\nDull.\nassistant: {}\nuser:\nSlow.\nassistant:"
    expected = gpt2.log_probs([context.format(*labels)], [f" {word}" for word in sorted(labels)])
    assert max(gpt2.count_tokens(labels)) >= 3
    np.testing.assert_allclose(np.log(proba), log_softmax(expected, axis=1), atol=0.02)
    with pytest.raises(CalibkitError, match="'good' begins another"):
        fitted.fit(["a", "b"], ["good", "good enough"])


def test_each_command_takes_a_server_and_its_runs_are_kept_apart(llama, command):
    rows = TASK.train.head(6).to_csv(index=False)
    Path("rows.csv").write_text(rows)
    served = ["--model", "gpt2", "--base-url", llama]
    own = ["--examples", "rows.csv", "--shots", "2", *served]
    ran = command("run", *served, "--shots", "1", "--seeds", "0", "--test-size", "2", "--json")
    assert json.loads(ran.out.splitlines()[0])["server"] == llama
    assert "Wrote 6 rows" in command("classify", "rows.csv", "--out", "out.csv", *own).out
    assert command("diagnose", "--out", "r.html", "--prompts", "1", *own).status == 0
    assert "needs hidden states, which only a local model" in Path("r.html").read_text()


def test_the_widgets_score_through_a_server_or_name_what_it_lacks(llama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = load_model("gpt2", base_url=llama)
    assert widgets.PromptLab(model, "sample_sentiment").view.text.startswith("Of 40 test rows")
    assert "whole vocabulary" in widgets.PromptLab(model, "sample_facts").view.text
    panel = TablePanel(model)
    panel.controls["shots"].value = 0
    panel.buttons["Classify"].click()
    assert f"--base-url {llama}" in panel.rows.value and "no hidden states" in panel.notes.value


def test_another_name_than_the_servers_one_model_is_pointed_out(llama):
    with pytest.warns(CalibkitWarning, match="serves only 'gpt2', not 'other'"):
        load_model("other", base_url=llama).log_probs(["a"], [" b"])


@pytest.mark.parametrize("style", [{}, {"echo": False, "most": 500}], ids=["echo", "alternatives"])
def test_the_older_reply_shape_gives_the_plain_scores(oracle, style):
    labels = [" good", " bad", " good enough"]
    with StandIn(oracle, **style).serving() as address:
        scores = load_model("tiny", base_url=address).log_probs(CONTEXTS, labels)
    np.testing.assert_allclose(scores, oracle.log_probs(CONTEXTS, labels), atol=1e-4)


def test_five_alternatives_give_a_label_among_them_and_name_one_that_is_not(oracle):
    ranked = np.argsort(-oracle.rows(oracle.encode("a"))[-1])[:5]
    likely = next(t for token in ranked if (t := oracle.tokenizer.decode([token])).isascii())
    with StandIn(oracle, echo=False, most=5).serving() as address:
        model = load_model("tiny", base_url=address)
        expected = oracle.rows(oracle.encode("a"))[-1][oracle.encode(likely)]
        np.testing.assert_allclose(model.log_probs(["a"], [likely])[0], expected, atol=1e-4)
        with pytest.raises(CalibkitError, match=r"label 'Negative'.*not zero"):
            model.log_probs(["a"], [likely, " Negative"])


def reply(tops, count=None):
    found = {"tokens": ["x"], "token_logprobs": [-1], "top_logprobs": [tops]}
    return 200, {"choices": [{"logprobs": found}], "usage": {"prompt_tokens": count}}


def test_one_empty_reply_does_not_lower_the_number_of_alternatives(oracle):
    empty = 200, {"choices": [{"logprobs": {"content": []}}]}
    server = StandIn(oracle, echo=False, most=500, fault=lambda n, _: empty if n == 4 else None)
    with server.serving() as address:
        scores = load_model("tiny", base_url=address).log_probs(CONTEXTS, LABELS[:2])
    np.testing.assert_allclose(scores, oracle.log_probs(CONTEXTS, LABELS[:2]), atol=1e-4)
    assert server.bodies[3]["logprobs"] == 20 and 5 not in [
        b.get("logprobs") for b in server.bodies
    ]


def chat_reply(*tokens, written=1):
    tops = [{"token": token, "logprob": -place} for place, token in enumerate(tokens, 1)]
    choice = {"logprobs": {"content": [tops[0] | {"top_logprobs": tops}]}}
    return 200, {"choices": [choice], "usage": {"prompt_tokens": 9, "completion_tokens": written}}


def openai(body):
    known = {"model", "messages", "temperature", "top_p", "logprobs", "top_logprobs"}
    return (
        chat_reply("good", "bad") if body.keys() - known == {"max_completion_tokens"} else (400, {})
    )


def ollama(body):
    if body.get("reasoning_effort") != "none":
        return chat_reply("<think>", "bad", "good")
    return chat_reply("good", "bad", written=body.get("max_tokens", 50))


def vllm(body):
    if "reasoning_effort" in body:  # older versions know only low, medium and high
        return 400, {}
    thinking = body.get("chat_template_kwargs", {}).get("enable_thinking", True)
    return chat_reply("<think>", "bad", "good") if thinking else chat_reply("good", "bad")


@pytest.mark.parametrize("answer", [openai, ollama, vllm])
def test_each_chat_server_is_asked_in_its_own_terms_for_one_token_and_no_thinking(answer):
    card = {"id": "m", "max_model_len": 99} if answer is vllm else None
    server = StandIn(
        None, card=card, fault=lambda _, body: answer(body) if "messages" in body else None
    )
    with server.serving() as address:
        model = load_model("m", base_url=address, chat=True)
        for text in ("One", "Two"):
            assert model.log_probs([text], ["good", "bad"]).tolist() == [[-1, -2]]
        assert answer(server.bodies[-1])[1]["usage"]["completion_tokens"] == 1
        with pytest.raises(CalibkitError, match="label 'goodbad'"):  # it cannot be exact
            model.log_probs(["One"], ["goodbad"])


def refusal(message, status=400):
    return status, {"error": {"message": message}}


def reasoning_model(body, listed, too_few="refused", must_reason=0):
    """OpenAI's reasoning models, as their users report them."""
    if "max_tokens" in body:
        return refusal("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    if must_reason and "reasoning_effort" in body:
        return refusal("Unsupported value: 'reasoning_effort' does not support 'none'.")
    if "reasoning_effort" not in body:
        return refusal("This model does not give logprobs.", must_reason or 400)
    if body["top_logprobs"] > 5:
        return refusal("Invalid value for 'top_logprobs': at most 5.")
    if body["max_completion_tokens"] >= 4:
        return chat_reply(*listed, written=4)
    if too_few == "refused":
        return refusal("Could not finish the message because max_tokens was reached.")
    return 200, {"choices": [{"finish_reason": "length", "logprobs": {"content": []}}]}


@pytest.mark.parametrize("too_few", ["refused", "silent"])
def test_a_reasoning_model_with_reasoning_off_is_scored_from_its_few_alternatives(too_few):
    server = StandIn(None, fault=lambda _, body: reasoning_model(body, ["good", "bad"], too_few))
    with server.serving() as address:
        model = load_model("m", base_url=address, chat=True)
        assert model.log_probs(["One"], ["good", "bad"]).tolist() == [[-1, -2]]
        before = len(server.bodies)
        assert model.log_probs(["Two", "Three"], ["bad", "good"]).tolist() == [[-2, -1]] * 2
        assert len(server.bodies) == before + 2


@pytest.mark.parametrize(
    "options, message",
    [
        ({"listed": ["good"]}, "label 'bad'.*only one to five"),
        ({"listed": [], "must_reason": 400}, "does not give logprobs"),
        ({"listed": [], "must_reason": 403}, "gives no log-probabilities for this model"),
    ],
)
def test_a_reasoning_model_that_cannot_be_scored_gives_the_reason_that_matters(options, message):
    server = StandIn(None, fault=lambda _, body: reasoning_model(body, **options))
    with server.serving() as address, pytest.raises(CalibkitError, match=message):
        load_model("m", base_url=address, chat=True).log_probs(["One"], ["good", "bad"])


def thinking_aside():
    status, found = chat_reply("Okay", "good")
    found["choices"][0]["message"] = {"content": None, "reasoning_content": "Okay"}
    return status, found


@pytest.mark.parametrize(
    "answer",
    [
        *(chat_reply(tag, "good") for tag in ("<think>", "<seed:think>", "[THINK]")),
        thinking_aside(),
    ],
)
def test_a_chat_model_that_insists_on_thinking_is_refused(answer):
    server = StandIn(None, fault=lambda *_: answer)
    with server.serving() as address, pytest.raises(CalibkitError, match="while it reasons"):
        load_model("m", base_url=address, chat=True).log_probs(["One"], ["good"])


@pytest.mark.parametrize("counts", [True, False])
def test_a_split_that_is_not_the_servers_own_is_never_scored(oracle, counts):
    """ " good" is one token, outside the alternatives. " go" and "od" are inside them."""

    def fault(number, body):
        return reply({" go": -1, "od": -2}, len(body["prompt"].split()) if counts else None)

    with StandIn(oracle, fault=fault).serving() as address:
        model = load_model("tiny", base_url=address)
        with pytest.raises(CalibkitError, match="label 'good'"):
            model.log_probs(["a"], [" good"])


@pytest.mark.parametrize(
    "fault, message",
    [
        (reply({" good": -9999.0}), "label 'good'"),
        ((200, {"choices": [{"text": "x", "logprobs": None}]}), "no usable log-probabilities"),
        ((200, {"choices": [{"logprobs": {"content": []}}]}), "no usable log-probabilities"),
        ((200, b'{"choices": [{"logp'), "cut off"),
        ((400, {"error": {"message": "logprobs are not supported"}}), "logprobs are not supp"),
        ((429, {}), r"HTTP 429.*tries: 2"),
        ((503, {}), r"HTTP 503.*tries: 2"),
        ("cut", "broke off its reply"),
        ("slow", "within 1 seconds"),
    ],
)
def test_a_lasting_fault_is_a_clear_error_after_few_requests(oracle, monkeypatch, fault, message):
    monkeypatch.setenv("CALIBKIT_RETRIES", "1")
    monkeypatch.setenv("CALIBKIT_TIMEOUT", "1" if fault == "slow" else "60")
    server = StandIn(oracle, fault=lambda *_: time.sleep(3) if fault == "slow" else fault)
    with server.serving() as address, pytest.raises(CalibkitError, match=message):
        load_model("tiny", base_url=address).log_probs(["a"], [" good"])
    assert len(server.bodies) <= 5


def test_a_server_that_is_down_gives_one_line_and_status_2(command, monkeypatch):
    monkeypatch.setenv("CALIBKIT_RETRIES", "0")
    result = command("run", "--base-url", f"http://127.0.0.1:{free_port()}/v1")
    assert result.status == 2 and result.err.count("\n") == 1 and "Cannot reach" in result.err


def test_passing_faults_change_nothing_and_requests_stay_within_the_bound(oracle, monkeypatch):
    monkeypatch.setenv("CALIBKIT_REQUESTS", "2")
    faults = {5: (429, {}), 6: (500, {}), 9: "cut", 14: (503, {})}
    server = StandIn(oracle, fault=lambda number, _: time.sleep(0.02) or faults.get(number))
    with server.serving() as address:
        scores = load_model("tiny", base_url=address).log_probs(CONTEXTS, LABELS)
    np.testing.assert_allclose(scores, oracle.log_probs(CONTEXTS, LABELS), atol=1e-4)
    assert server.most_open == 2


def test_a_sweep_that_the_server_cuts_short_resumes_and_pays_for_nothing_twice(
    oracle, tiny, tmp_path, monkeypatch
):
    monkeypatch.setenv("CALIBKIT_RETRIES", "0")
    answered, out = [], tmp_path / "runs.jsonl"

    def fault(number, body):
        return (503, {}) if number == 30 else answered.append(json.dumps(body))

    with StandIn(oracle, fault=fault).serving() as address:
        with pytest.raises(CalibkitError, match="HTTP 503"):
            sweep(TASK, model="tiny", base_url=address, out=out, **SMALL)
        assert len(load_results(out, calibration="none")) == 1
        served = sweep(TASK, model="tiny", base_url=address, out=out, **SMALL)
    paid = [body for body in answered if "comes to mind" not in body]
    assert len(paid) == len(set(paid)) == len(answered) - 2  # each job checks the model once
    local = sweep(TASK, model=tiny, **SMALL)
    assert not set(served["key"]) & set(local["key"])
    for ours, theirs in zip(served["proba"], local["proba"], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)
    assert_same_runs(served, load_results(out))


def test_what_a_server_cannot_do_is_refused_before_the_first_request(oracle, command):
    server = StandIn(oracle)
    TASK.train.to_csv("rows.csv", index=False)
    with server.serving() as address:
        model = load_model("tiny", base_url=address)
        with pytest.raises(CalibkitError, match="needs hidden states"):
            FewShotClassifier(model, calibration="neighbors").fit(*EXAMPLES, unlabeled=TEXTS)
        with pytest.raises(CalibkitError, match="whole vocabulary"):
            FewShotGenerator(model).fit(*EXAMPLES)
        own = ["classify", "rows.csv", "--examples", "rows.csv", "--out", "out.csv"]
        for words in (["run"], own):
            result = command(*words, "--base-url", address, "--calibration", "hidden")
            assert "needs hidden states" in result.err
        assert (
            "whole vocabulary"
            in command("run", "--base-url", address, "--task", "sample_slots").err
        )
    assert not server.bodies


@pytest.mark.parametrize("status", [400, 401, 500, None])
def test_the_key_reaches_the_server_and_nothing_else(oracle, tmp_path, monkeypatch, caplog, status):
    monkeypatch.setenv("CALIBKIT_API_KEY", KEY + "\n")
    caplog.set_level(logging.DEBUG)
    server = StandIn(oracle, fault=lambda *_: status and (status, {"error": {"message": KEY}}))
    with server.serving() as address:
        model = load_model("tiny", base_url=address)
        try:
            said = sweep(TASK, model=model, out=tmp_path / "runs.jsonl", **SMALL).to_string()
        except CalibkitError as error:
            said = "".join(traceback.format_exception(error))
    files = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert server.keys == {f"Bearer {KEY}"} and ("HTTP" in said) == bool(status)
    assert KEY.encode() not in b"".join(
        [*files, pickle.dumps(model), (said + caplog.text).encode()]
    )


@pytest.fixture
def openai_secrets(monkeypatch):
    for name in ("API_KEY", "ORG_ID", "PROJECT_ID", "ADMIN_KEY"):
        monkeypatch.setenv(f"OPENAI_{name}", f"secret-{name}")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gate: secret-gate")
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)


def test_openais_secrets_go_to_no_other_server(oracle, openai_secrets, monkeypatch):
    server = StandIn(oracle, fault=lambda *_: (401, {}))
    with server.serving() as address:
        with pytest.raises(CalibkitError, match="Set CALIBKIT_API_KEY"):
            load_model("tiny", base_url=address).log_probs(["a"], [" b"])
        assert server.headers and "secret" not in str(server.headers)
        monkeypatch.setenv("OPENAI_BASE_URL", address + "/")
        with pytest.raises(CalibkitError, match="Set OPENAI_API_KEY"):
            load_model("tiny", base_url=address).log_probs(["a"], [" b"])
    assert {"Bearer secret-API_KEY", "secret-ORG_ID"} <= set(server.headers[-1].values())


def test_only_openais_own_address_takes_its_key(openai_secrets, monkeypatch):
    """This only compares strings, and makes no request."""
    assert takes_openai_key("https://api.openai.com/v1")
    assert not takes_openai_key("http://api.openai.com/v1")
    assert not takes_openai_key("https://api.openai.com.example/v1")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:81/mine/v1")
    others = ("http://127.0.0.1:811/mine/v1", "http://127.0.0.1:81/mine2/v1")
    assert not any(map(takes_openai_key, others))


def test_another_model_behind_the_name_gets_none_of_the_old_replies(oracle, tmp_path):
    other, server = Oracle(save_tiny(tmp_path / "other", seed=1)), StandIn(oracle)
    with server.serving() as address:
        model, keys = load_model("tiny", base_url=address), []
        for plain in (oracle, other, oracle):
            server.plain, asked = plain, len(server.bodies)
            keys.append(sweep(TASK, model=model, out=tmp_path / "runs.jsonl", **SMALL)["key"][0])
            expected = plain.log_probs(CONTEXTS, LABELS[:2])
            np.testing.assert_allclose(model.log_probs(CONTEXTS, LABELS[:2]), expected, atol=1e-4)
    assert keys[0] == keys[2] != keys[1]
    assert sum("prompt" in body for body in server.bodies[asked:]) == 1


@pytest.mark.parametrize("chat", [True, False])
def test_a_server_that_cuts_a_long_prompt_is_noticed_and_its_replies_dropped(chat):
    def answer(number, body):
        """As Ollama does, it drops the first turns, or words, until the rest fit."""
        if "echo" in body:
            return 400, {}
        parts = [m["content"].split() for m in body["messages"]] if chat else body["prompt"].split()
        sizes = [len(part) if chat else 1 for part in parts]
        whole = sum(sizes) <= window
        while sum(sizes) > window:
            sizes.pop(0)
        words = ["good", "bad"] if whole else ["bad", "good"]
        status, found = chat_reply(*(word if chat else f" {word}" for word in words))
        return status, found | {"usage": {"prompt_tokens": sum(sizes)}}

    texts = [f"This is the example with the number {n}." for n in range(8)]
    with StandIn(None, fault=answer).serving() as address:
        clf = FewShotClassifier(load_model("m", base_url=address, chat=chat), calibration="none")
        window = 80
        with pytest.raises(CalibkitError, match=r"cuts long prompts.* Raise its context length"):
            clf.fit(texts, ["good", "bad"] * 4).predict(["Fine."])
        window = 500
        assert clf.fit(texts, ["good", "bad"] * 4).predict(["Fine."]).tolist() == ["good"]


@pytest.mark.parametrize(
    "address", ["", "127.0.0.1:1", f"http://me:{KEY}@127.0.0.1:1", f"http://127.0.0.1:1?key={KEY}"]
)
def test_an_address_that_is_incomplete_or_holds_a_secret_is_refused(address):
    with pytest.raises(CalibkitError, match="Give the server's address") as caught:
        load_model("tiny", base_url=address)
    assert KEY not in str(caught.value)


def test_a_control_token_in_a_text_does_not_reach_a_server_that_might_obey_it(oracle):
    server = StandIn(oracle)
    with server.serving() as address, pytest.warns(CalibkitWarning, match="control token"):
        load_model("tiny", base_url=address).log_probs([f"a {END} b"], [" good"])
    assert not any(END in body.get("prompt", "") for body in server.bodies)


def test_without_the_extras_a_sweep_runs_and_each_says_how_to_install_it(
    command, tiny_folder, monkeypatch
):
    for module in ("openai", "distributed", "dask"):
        monkeypatch.setitem(sys.modules, module, None)
    flags = ["run", "--model", tiny_folder, "--seeds", "0", "--test-size", "2"]
    assert command(*flags).status == 0
    assert "'.[served]'" in command(*flags, "--base-url", "http://127.0.0.1:1/v1").err
    assert "'.[cluster]'" in command(*flags, "--scheduler", "tcp://127.0.0.1:1").err


def test_a_served_chat_model_takes_a_string_or_a_conversation(llama, gpt2):
    turns = [{"role": role, "content": "Fun."} for role in ("user", "assistant", "user")]
    spelt = json.dumps(turns)  # a text that looks like a conversation stays a text
    found = load_model("gpt2", base_url=llama, chat=True).log_probs([turns, spelt], ["good", "bad"])
    contexts = [
        "user:\nFun.\nassistant: Fun.\nuser:\nFun.\nassistant:",
        f"user:\n{spelt}\nassistant:",
    ]
    np.testing.assert_allclose(found, gpt2.log_probs(contexts, [" good", " bad"]), atol=0.05)


@pytest.mark.parametrize("kind", ["llama.cpp", "echo"])
def test_a_server_scores_all_labels_from_one_prefix(llama, gpt2, kind):
    plain, context, labels = Oracle(gpt2.name, gpt2.settings["revision"]), "Score: 1", ["0", "."]
    with StandIn(plain).serving() as address:
        model = load_model("gpt2", base_url=address if kind == "echo" else llama)
        (scores,) = model.log_probs([context], labels)
        assert model.merges_unevenly([context], labels)
    ten, one = (plain.score(plain.encode(context + label), 1) for label in labels)
    assert scores[0] - scores[1] == pytest.approx(ten - one, abs=0.02)


def test_an_unknown_server_is_never_asked_for_the_whole_vocabulary():
    def answer(number, body):
        return (
            (400, {}) if "echo" in body else reply({f"t{n}": -9 for n in range(body["logprobs"])})
        )

    server = StandIn(None, fault=answer)
    with server.serving() as address, pytest.raises(CalibkitError, match="label 'good'"):
        load_model("m", base_url=address).log_probs(["a"], [" good"])
    assert max(body.get("logprobs", 0) for body in server.bodies) == 10_000


def inside_200(code, message):
    return 200, {"error": {"code": code, "message": message}}


@pytest.mark.parametrize(
    "fault, message",
    [
        (inside_200(502, "The provider is down"), "HTTP 502.*The provider is down"),
        ((200, {"choices": [inside_200(429, "Slow down")[1]]}), "HTTP 429.*Slow down"),
        (refusal("Insufficient credits", 402), "no credit left"),
        (refusal("Your input was flagged", 403), "moderation"),
        ((400, {"error": {"message": "Filtered.", "code": "content_filter"}}), "moderation"),
        ((429, {"error": {"message": "Spent.", "code": "insufficient_quota"}}), "no credit left"),
        (refusal("No endpoints can handle the requested parameters", 404), "No provider"),
    ],
)
def test_a_routers_errors_each_name_their_cause(monkeypatch, fault, message):
    monkeypatch.setenv("CALIBKIT_RETRIES", "0")
    with (
        StandIn(None, fault=lambda *_: fault).serving() as address,
        pytest.raises(CalibkitError, match=message),
    ):
        load_model("m", base_url=address, chat=True).log_probs(["One"], ["good"])


def test_a_router_is_asked_for_a_provider_with_log_probabilities_and_asked_again_after_an_error():
    errors = [inside_200(502, "The provider is down")]

    def answer(number, body):
        if body.get("provider") != {"require_parameters": True}:
            return 200, {"choices": [{"logprobs": None}]}
        return errors.pop() if errors else chat_reply("good", "bad")

    with StandIn(None, card={"id": "m", "top_provider": {}}, fault=answer).serving() as address:
        model = load_model("m", base_url=address, chat=True)
        assert model.log_probs(["One"], ["good", "bad"]).tolist() == [[-1, -2]]


@pytest.mark.filterwarnings("error::calibkit.CalibkitWarning")
def test_a_name_that_the_server_lists_with_its_default_tag_gets_no_warning():
    server = StandIn(None, card={"id": "m:latest"}, fault=lambda *_: chat_reply("good"))
    with server.serving() as address:
        assert load_model("m", base_url=address, chat=True).log_probs(["One"], ["good"]) == [[-1]]


BEGUN = [{"role": "user", "content": "Fun."}, {"role": "assistant", "content": "It was ("}]


def test_llama_server_continues_the_assistants_words(llama, gpt2):
    found = load_model("gpt2", base_url=llama, chat=True).log_probs([BEGUN], ["good", "bad"])
    expected = gpt2.log_probs(["user:\nFun.\nassistant: It was ("], ["good", "bad"])
    np.testing.assert_allclose(found, expected, atol=0.05)


def test_another_server_is_not_asked_to_continue_the_assistants_words():
    server = StandIn(None, fault=lambda *_: chat_reply("good", "bad"))
    with server.serving() as address, pytest.raises(CalibkitError, match="assistant's words"):
        load_model("m", base_url=address, chat=True).log_probs([BEGUN], ["good"])
    assert "It was" not in str(server.bodies)


def test_two_listed_tokens_with_one_text_add_up():
    with StandIn(None, fault=lambda *_: chat_reply("good", "bad", "good")).serving() as address:
        found = load_model("m", base_url=address, chat=True).log_probs(["One"], ["good", "bad"])
    np.testing.assert_allclose(np.exp(found[0]), [np.exp(-1) + np.exp(-3), np.exp(-2)])


def cut_scores(found):
    del found["token_logprobs"][-2:]


def cut_everything(found):
    for values in found.values():
        del values[-2:]


def null_score(found):
    found["token_logprobs"][-2] = None


def null_alternatives(found):
    found["top_logprobs"][-1] = dict.fromkeys(found["top_logprobs"][-1])


def few_alternatives(found):
    found["top_logprobs"][-1] = {"~": -1}


@pytest.mark.parametrize(
    "echo, spoil",
    [
        *((True, one) for one in (cut_scores, cut_everything, null_score)),
        *((False, one) for one in (null_alternatives, few_alternatives)),
    ],
)
def test_a_partial_reply_is_refused_and_a_rerun_on_a_healthy_server_is_right(oracle, echo, spoil):
    def fault(number, body):
        if healthy or not body.get("prompt", "").startswith("A film"):
            return None
        status, found = server.answer("/v1/completions", body)
        if body["prompt"].endswith("grief") or not echo:
            spoil(found["choices"][0]["logprobs"])
        return status, found

    server, given = StandIn(oracle, echo=echo, most=500, fault=fault), (["A film"], [" good grief"])
    with server.serving() as address:
        model, healthy = CachedModel(load_model("tiny", base_url=address), on_disk=True), False
        with pytest.raises(CalibkitError, match=r"log-probabilities|does not reveal"):
            model.log_probs(*given)
        healthy = True
        np.testing.assert_allclose(model.log_probs(*given), oracle.log_probs(*given), atol=1e-4)


def test_nothing_that_was_cached_before_replies_were_checked_is_used(oracle):
    """The keys are those under which earlier releases kept a context's reply and its score."""
    with StandIn(oracle).serving() as address:
        model = load_model("tiny", base_url=address)
        body = {"model": "tiny", "max_tokens": 1, "temperature": 1, "top_p": 1, "echo": True}
        body |= {"prompt": "a good", "logprobs": 1}
        purpose = [dict(model.settings), ["label", len(oracle.encode("a"))]]
        Cache("replies").put({fingerprint([address, "/completions", body, purpose]): b"[1, [-22]]"})
        shared = fingerprint([2, "tiny", dict(model.settings), [" good"]])
        Cache("scores").put({fingerprint([shared, "a"]) + "scores": np.float64(-22).tobytes()})
        for scorer in (model, CachedModel(model, on_disk=True)):
            found = scorer.log_probs(["a"], [" good"])
            np.testing.assert_allclose(found, oracle.log_probs(["a"], [" good"]), atol=1e-4)


def test_a_server_gets_the_system_prompt_with_every_conversation(llama, gpt2):
    model = load_model("gpt2", base_url=llama, chat=True, system="Be brief.")
    expected = gpt2.log_probs(["system: Be brief.\nuser:\nFun.\nassistant:"], [" good", " bad"])
    for twin in (model, pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(twin.log_probs(["Fun."], ["good", "bad"]), expected, atol=0.02)

    server = StandIn(None, fault=lambda *_: chat_reply("good", "bad"))
    with server.serving() as address:
        for system in ("Be brief.", "Be kind."):
            model = load_model("m", base_url=address, chat=True, system=system)
            CachedModel(model, on_disk=True).log_probs(["Fun."], ["good", "bad"])
            turns = [{"role": "system", "content": system}, {"role": "user", "content": "Fun."}]
            assert turns in [body.get("messages") for body in server.bodies]
