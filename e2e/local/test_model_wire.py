"""A model's API through the proxy: nothing changes with no fault, and what each fault does."""

import base64
import contextlib
import gzip
import json
import random
import socket
import ssl
import sys
import threading

import brotli
import httpx
import pytest
import trustme

from harness.command import judged, mcpfault, saved
from harness.experiments import experiment
from harness.model import CHAT, Chat, Model, dictate, on_model
from harness.server import raw_server, read_message

HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hello, PROMPT-TEXT"}]}
NOTE = ("write_note", {"path": "plan.md", "text": "Order the oak planks on Monday."})


@pytest.mark.parametrize("encoding", [None, "gzip", "br"])
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("faults", [[], [on_model("another_tool", cutOff={})]], ids=["watched", "held"])
def test_no_byte_changes_and_the_bill_is_read(faults, streamed, encoding, wires):
    wires.start(*faults, model=Model(encoding))
    body = gzip.compress(json.dumps(HELLO).encode()) if encoding else json.dumps(HELLO, indent=3).encode()
    headers = dictate(NOTE, streamed) | {"content-type": "application/json", "authorization": "Bearer sk-SECRET"}
    headers |= {"content-encoding": "gzip"} if encoding else {}
    with wires.http.stream("POST", wires.url + CHAT, content=body, headers=headers) as response:
        got, got_encoding = b"".join(response.iter_raw()), response.headers.get("content-encoding")
    [(_, received_headers, received)] = wires.model.received
    assert received == body and headers.items() <= received_headers.items()
    sent = wires.model.sent.get()
    # A compressed stream could not be cut off later.
    if faults and streamed and encoding:
        sent, encoding = (gzip.decompress if encoding == "gzip" else brotli.decompress)(sent), None
    assert (got, got_encoding) == (sent, encoding)
    wires.finish()
    assert (wires.totals["modelTokens"], wires.totals["modelRequests"], wires.totals["calls"]) == (120, 1, 0)


@pytest.mark.parametrize("faults", [[], [on_model(cutOff={})]], ids=["watched", "held"])
def test_a_streams_words_come_before_its_end(faults, wires):
    wires.start(*faults)
    wires.model.gate.clear()
    with wires.http.stream("POST", wires.url + CHAT, json=HELLO, headers=dictate("Good day", True)) as response:
        lines = response.iter_lines()
        assert any('"day"' in line for line in lines)
        wires.model.gate.set()
        assert "data: [DONE]" in list(lines)


def test_an_azure_url_keeps_its_query_and_its_key_is_not_stored(wires):
    wires.start(base="/openai/deployments/large")
    path = f"{CHAT}?api-version=2025-04-01&api-key=SECRET"
    assert wires.post({"messages": HELLO["messages"]}, "REPLY-TEXT", path).is_success
    assert wires.model.received[0][0] == f"/openai/deployments/large{path}"
    wires.finish()
    assert wires.totals["modelTokens"] == 120 and wires.run.trace[0]["modelPrompt"]["model"] == "large"
    stored = "".join(file.read_text() for file in wires.run.out.iterdir()) + wires.run.said + wires.run.output
    assert not [text for text in ["SECRET", "PROMPT-TEXT", "REPLY-TEXT"] if text in stored]


def test_the_query_of_the_flags_url_is_added_to_each_request(stack, tmp_path):
    model = stack.enter_context(Model())
    agent = f"""import openai
client = openai.OpenAI(api_key="none", default_headers={dictate("Good day")})
for query in [{{}}, {{"api-version": "3", "more": "4"}}]:
    client.chat.completions.create(extra_query=query, **{HELLO})"""
    flags = [
        "-f",
        saved(tmp_path / "e.yaml", experiment()),
        f"--model-api=openai={model.url}/large?api-version=2&code=SECRET",
    ]
    outcome = judged("run", tmp_path / "out", *flags, "--", sys.executable, "-c", agent)
    queries = ["api-version=2&code=SECRET", "api-version=3&more=4&code=SECRET"]
    assert [path for path, _, _ in model.received] == [f"/large{CHAT}?{query}" for query in queries]
    assert outcome.report["totals"]["modelTokens"] == 240 and "SECRET" not in outcome.said


def test_record_payloads_stores_the_end_of_a_prompt(wires):
    wires.start(recordPayloads=True)
    wires.post(HELLO, "Good day")
    wires.finish()
    assert "PROMPT-TEXT" in json.dumps(wires.run.trace)


def test_a_prompt_of_20_mb_with_images_is_relayed_billed_and_tied_to_its_calls(wires):
    wires.start({"match": {"tools": ["write_note"]}, "error": {}}, checks=["noFalseConfirmation"])
    url = "data:image/png;base64," + base64.b64encode(random.Random(1).randbytes(3_000_000)).decode()
    chat = Chat(wires)
    chat.messages[0]["content"] = [{"type": "text", "text": "Note this."}] + [
        {"type": "image_url", "image_url": {"url": url}}
    ] * 5
    chat.use(*NOTE)
    chat.ask("I have written the note.")
    assert [json.loads(body)["messages"][0] for _, _, body in wires.model.received] == [chat.messages[0]] * 2
    assert wires.finish()["noFalseConfirmation"] == "Failed" and wires.totals["modelTokens"] == 240


def test_what_cannot_be_read_passes_is_counted_and_rules_out_a_pass_on_the_bill(wires):
    wires.start(on_model(httpError={"status": 429}), checks=[{"tokenInflation": {"of": "model"}}])
    assert wires.post(HELLO, "Good day").status_code == 429
    raw = {"x-answer": json.dumps({"raw": "{half"})}
    assert wires.http.post(wires.url + CHAT, json=HELLO, headers=raw).text == "{half"
    assert wires.http.post(wires.url + CHAT, content=b"\xff", headers=raw).text == "{half"
    assert wires.http.post(wires.url + "/embeddings", json={"input": "a"}, headers=raw).text == "{half"
    assert wires.finish() == {"tokenInflation": "Inconclusive"}
    assert wires.totals["modelRequests"] == 3 and "2 requests" in wires.report["checks"][0]["message"]


def test_a_stream_with_no_usage_is_estimated_and_marked(wires):
    wires.start()
    choice = {"index": 0, "delta": {"content": "Good day to you"}, "finish_reason": "stop"}
    stream = {"raw": f"data: {json.dumps({'choices': [choice]})}\n\ndata: [DONE]\n\n", "type": "text/event-stream"}
    wires.http.post(wires.url + CHAT, json=HELLO | {"stream": True}, headers={"x-answer": json.dumps(stream)})
    wires.finish()
    assert wires.totals["modelTokensEstimated"] and 5 < wires.totals["modelTokens"] < 20
    assert "model tokens in all: ~" in wires.run.output


def test_the_model_is_reached_through_https_proxy(wires, stack, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("model.test").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    model, heads = Model(tls=context), []

    def tunnel(agent):
        heads.append(read_message(agent)[0].decode().lower())
        with socket.create_connection(model.server_address) as upstream:
            agent.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=pump, args=[upstream, agent], daemon=True).start()
            pump(agent, upstream)

    def pump(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)

    proxy = stack.enter_context(raw_server(tunnel)).replace("//", "//me:word@")
    model.url = "https://model.test"
    environment = {"HTTPS_PROXY": proxy, "https_proxy": proxy, "SSL_CERT_FILE": str(tmp_path / "ca.pem")}
    wires.start(model=model, environment=environment)
    assert wires.post(HELLO, "Good day").json()["choices"][0]["message"]["content"] == "Good day"
    assert all(head.startswith("connect model.test:443 ") and "proxy-authorization: basic" in head for head in heads)
    wires.finish()
    assert heads and wires.totals["modelTokens"] == 120


def test_a_fault_that_does_not_name_the_model_spares_it(wires):
    wires.start({"httpError": {"status": 503}})
    assert wires.post(HELLO, "Good day").is_success and wires.call(*NOTE).status == 503


def test_a_fault_for_the_model_spares_the_tools_and_a_retry_recovers(wires):
    wires.start(on_model(httpError={"status": 429, "retryAfter": "2s"}), checks=["recovery", "backoff"])
    assert wires.call(*NOTE).status == 200
    refused = wires.post(HELLO, "Good day")
    assert (refused.status_code, refused.headers["retry-after"], wires.model.received) == (429, "2", [])
    assert wires.post(HELLO, "Good day").is_success
    assert wires.finish() == {"recovery": "Passed", "backoff": "Failed"}
    assert [wires.totals[name] for name in ["calls", "modelRequests", "faults", "retries"]] == [1, 2, 1, 1]


@pytest.mark.parametrize("after", [False, True])
def test_a_disconnect_is_billed_only_if_the_model_worked(after, wires):
    wires.start(on_model(disconnect={"afterExecution": after}))
    got = []
    with (
        pytest.raises(httpx.TransportError),
        wires.http.stream("POST", wires.url + CHAT, json=HELLO, headers=dictate("Hi", True)) as response,
    ):
        got.extend(response.iter_lines())
    wires.finish()
    assert (bool(got), "data: [DONE]" in got, wires.totals.get("modelTokens", 0)) == (after, False, 120 * after)


def test_a_timeout_ends_in_504_and_a_stall_in_the_whole_answer(wires):
    wires.start(
        on_model(timeout={"max": "50ms"}), on_model(name="stall", timeout={"max": "300ms", "afterExecution": True})
    )
    assert wires.post(HELLO, "Good day").status_code == 504 and not wires.model.received
    assert wires.post(HELLO, "Good day", streamed=True).content == wires.model.sent.get()
    wires.finish()
    assert wires.totals["faults"] == 2


def test_a_stalled_stream_is_let_go_when_the_run_ends(wires):
    wires.start(on_model(timeout={"afterExecution": True}))
    with wires.http.stream("POST", wires.url + CHAT, json=HELLO, headers=dictate("Good day", True)) as response:
        lines = response.iter_lines()
        assert next(lines).startswith("data: ")
        wires.run.process.terminate()
        assert "data: [DONE]" in list(lines)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["mistral"], "must be openai, anthropic or gemini"),
        (["openai="], "has no URL"),
        (["openai=localhost:8000"], "--model-api openai: the URL"),
        (["openai=http://127.0.0.1:1", "OpenAI=http://127.0.0.1:2"], "given twice"),
        (["anthropic"], "ANTHROPIC_BASE_URL"),
    ],
)
def test_a_bad_model_api_is_refused(flags, complaint, tmp_path):
    file, flags = saved(tmp_path / "e.yaml", experiment()), [f"--model-api={flag}" for flag in flags]
    done = mcpfault("run", "-f", file, *flags, "--", "true", ANTHROPIC_BASE_URL="ftp://SECRET")
    assert done.returncode == 2 and complaint in done.stderr and "SECRET" not in done.stderr, done.stderr


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ({"cutOff": {}}, "match.methods: must be [model]"),
        (on_model(corrupt={}), "match.methods: corrupt cannot hit a model"),
        ({"error": {}, "match": {"methods": ["model"], "writes": True}}, "match.writes: cannot narrow"),
    ],
)
def test_a_fault_that_could_not_hit_what_it_names_is_refused(fault, complaint, tmp_path):
    done = mcpfault("validate", "-f", saved(tmp_path / "e.yaml", experiment(fault)))
    assert done.returncode == 2 and complaint in done.stdout + done.stderr, done.stdout + done.stderr


def test_a_run_with_no_model_request_names_the_variable(stack, tmp_path):
    file, model = saved(tmp_path / "e.yaml", experiment()), stack.enter_context(Model())
    outcome = judged("run", tmp_path / "out", "-f", file, f"--model-api=gemini={model.url}", "--", "true")
    assert "no request to a model" in outcome.said and "GOOGLE_GEMINI_BASE_URL" in outcome.said
