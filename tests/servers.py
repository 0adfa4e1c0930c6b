"""A real llama-server with GPT-2, and a stand-in for faults and for other servers' replies."""

import http.server
import json
import os
import shutil
import socket
import subprocess
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress

import gguf
import numpy as np
import psutil

from tests.parts import ROOT, needs

# Like many, it puts a space before an answer, and it thinks unless it is told not to.
CHAT_TEMPLATE = (
    "{% for m in messages %}{{ m.role + (':\n' if m.role == 'user' else ': ') }}{{ m.content }}\n"
    "{% endfor %}{% if add_generation_prompt %}assistant:"
    "{% if enable_thinking is not false %}<think>{% endif %}{% endif %}"
)


def write_gpt2(plain, path):
    """`plain` is an Oracle. The weights stay float32."""
    config, out = plain.network.config, gguf.GGUFWriter(path, "gpt2")
    out.add_block_count(config.n_layer)
    out.add_context_length(config.n_positions)
    out.add_embedding_length(config.n_embd)
    out.add_feed_forward_length(4 * config.n_embd)
    out.add_head_count(config.n_head)
    out.add_layer_norm_eps(config.layer_norm_epsilon)
    bpe = json.loads(plain.tokenizer.backend_tokenizer.to_str())["model"]
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("gpt-2")
    out.add_token_list(sorted(bpe["vocab"], key=bpe["vocab"].get))
    out.add_token_types([1] * config.eos_token_id + [3])
    out.add_token_merges([" ".join(pair) for pair in bpe["merges"]])
    out.add_bos_token_id(config.eos_token_id)
    out.add_eos_token_id(config.eos_token_id)
    out.add_add_bos_token(False)
    out.add_chat_template(CHAT_TEMPLATE)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, config.n_layer)
    for name, weight in plain.network.named_parameters():
        array = weight.detach().numpy()
        array = np.ascontiguousarray(array.T if ".c_" in name else array)
        out.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), array)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


def llama_program():
    places = os.pathsep.join([str(ROOT / ".llama/bin"), os.environ["PATH"]])
    program = shutil.which("llama-server", path=places)
    needs(program, "llama-server: see docs/development.md")
    return program


@contextmanager
def llama_server(weights, router=False):
    port = free_port()
    flags = f"--host 127.0.0.1 --port {port} --ctx-size 1024 --parallel 1 --threads 1"
    command = [llama_program(), *flags.split()]
    command += (
        ["--models-dir", weights.parent] if router else ["--model", weights, "--alias", "gpt2"]
    )
    with (
        open(weights.with_suffix(".log"), "w") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as server,
    ):
        try:
            while server.poll() is None:
                with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
                    break
                time.sleep(0.1)
            assert server.poll() is None, weights.with_suffix(".log").read_text()
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            for process in (*psutil.Process(server.pid).children(), server):
                process.kill()


class StandIn:
    """Answers as vLLM does, from a plain forward pass. `fault(number, body)` may step in.

    A fault gives a status and a reply, "cut" to break off in mid-reply, or None.
    """

    def __init__(self, plain, *, echo=True, most=20, card=None, fault=lambda number, body: None):
        self.plain, self.echo, self.most, self.fault = plain, echo, most, fault
        self.bodies, self.keys, self.open, self.most_open = [], set(), 0, 0
        self.card, self.lock, self.headers = card, threading.Lock(), []

    def answer(self, path, body):
        if path == "/v1/models" and self.card:
            return 200, {"data": [self.card]}
        if path != "/v1/completions":
            return 404, {"error": {"message": "Not found"}}
        if body["logprobs"] > self.most or (body.get("echo") and not self.echo):
            return 400, {"error": {"message": "Not supported for this model."}}
        with self.lock:
            ids, text = self.plain.encode(body["prompt"]), self.plain.tokenizer.decode
            rows, count = self.plain.rows(ids).astype(float), len(ids)
            ids.append(int(rows[-1].argmax()))
            tops = [
                {text([t]): row[t] for t in np.argsort(-row)[: body["logprobs"]]} for row in rows
            ]
            found = {
                "tokens": [text([token]) for token in ids],
                "token_logprobs": [None, *(row[t] for row, t in zip(rows, ids[1:], strict=True))],
                "top_logprobs": [None, *tops],
            }
        found = found if body.get("echo") else {key: value[-1:] for key, value in found.items()}
        return 200, {"choices": [{"logprobs": found}], "usage": {"prompt_tokens": count}}

    @contextmanager
    def serving(self):
        owner = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
                with owner.lock:
                    owner.bodies.append(body)
                    owner.headers.append(dict(self.headers))
                    owner.keys.add(self.headers["Authorization"])
                    number, owner.open = len(owner.bodies), owner.open + 1
                    owner.most_open = max(owner.most_open, owner.open)
                fault = owner.fault(number, body) if body else None
                status, reply = fault if isinstance(fault, tuple) else owner.answer(self.path, body)
                content = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
                with owner.lock:
                    owner.open -= 1
                with suppress(OSError):
                    self.send_response(status)
                    self.send_header("Content-Type", "application/json")
                    self.send_header("Content-Length", len(content))
                    self.send_header("Retry-After-Ms", "5")
                    self.end_headers()
                    self.wfile.write(content[:20] if fault == "cut" else content)

            do_GET = do_POST

            def log_message(self, *args):
                pass

        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            try:
                yield f"http://127.0.0.1:{server.server_port}/v1"
            finally:
                server.shutdown()
