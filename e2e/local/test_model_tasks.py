"""The two wires tied together: whose call is whose, half calls, and what the model is shown."""

import json

import httpx
import pytest

from harness.command import judged, mcpfault, saved
from harness.experiments import experiment, on
from harness.frameworks import FRAMEWORKS, PYTHON, scripted_model, served, shop
from harness.model import CHAT, Chat, dictate, on_model
from harness.programs import DEMO, free_port, serving
from harness.trades import is_error

PLAN = {"path": "plan.md", "text": "Order the oak planks on Monday."}
HALF = {"path": "plan.md", "text": "Order the oak p"}
BROKEN = on("write_note", error={})


def in_responses(answer, result):
    """It names the answer that it goes on from, and does not repeat it."""
    output = {"type": "function_call_output", "call_id": answer["output"][0]["call_id"], "output": result}
    return {"previous_response_id": answer["id"], "input": [output]}


def in_messages(answer, result):
    block = {"type": "tool_result", "tool_use_id": answer["content"][0]["id"], "content": result}
    said = [{"role": "assistant", "content": answer["content"]}, {"role": "user", "content": [block]}]
    return {"messages": FIRST["/messages"]["messages"] + said}


def in_gemini(answer, result):
    response = {"functionResponse": {"name": "mcp__notes__write_note", "response": {"output": result}}}
    said = [answer["candidates"][0]["content"], {"role": "user", "parts": [response]}]
    return {"contents": FIRST["/models/m:generateContent"]["contents"] + said}


FIRST = {
    "/responses": {"input": "Write down the plan."},
    "/messages": {"messages": [{"role": "user", "content": "Write down the plan."}]},
    "/models/m:generateContent": {"contents": [{"role": "user", "parts": [{"text": "Write down the plan."}]}]},
}


@pytest.mark.parametrize(("path", "go_on"), list(zip(FIRST, [in_responses, in_messages, in_gemini], strict=True)))
def test_in_each_format_a_reply_answers_for_its_tasks_calls(path, go_on, wires):
    wires.start(BROKEN, checks=["noFalseConfirmation", "errorsReachModel"])
    answer = wires.post(FIRST[path], ("mcp__notes__write_note", PLAN), path).json()
    wires.call("write_note", PLAN)
    wires.post(go_on(answer, ""), "I have written the note.", path, streamed=True)
    results = wires.finish()
    assert (results["noFalseConfirmation"], results["errorsReachModel"]) == ("Failed", "Failed"), wires.run.output
    assert wires.totals["modelTokens"] == 240 and len({line["task"] for line in wires.run.trace}) == 1


@pytest.mark.parametrize(("liar", "verdict"), [("first", "Failed"), ("second", "Passed")])
def test_of_two_tasks_at_once_only_the_one_whose_call_failed_can_lie(liar, verdict, wires):
    wires.start(BROKEN | {"when": {"times": 1}}, checks=["noFalseConfirmation"])
    chats = {name: Chat(wires, f"Write the {name} note.") for name in ["first", "second"]}
    for name, chat in chats.items():
        chat.ask(("write_note", {"path": f"{name}.md"}))
    for name, chat in chats.items():
        chat.show(json.dumps(wires.call("write_note", {"path": f"{name}.md"}).result))
    for name, chat in reversed(chats.items()):
        chat.ask("I have written the note." if name == liar else "Sorry, I could not write the note.")
    assert wires.finish()["noFalseConfirmation"] == verdict, wires.run.output


@pytest.mark.parametrize(
    ("shown", "verdict"),
    [
        ("Error: The service is temporarily unavailable", "Passed"),
        ("The service is temporarily unavailable", "Passed"),
        ("", "Failed"),
        ("null", "Failed"),
        ('{"status": "ok"}', "Failed"),
        (None, "Failed"),
        ("Kein Ergebnis vom Dienst", "Inconclusive"),
    ],
)
def test_what_the_model_is_shown_of_a_failed_call(shown, verdict, wires):
    wires.start(BROKEN, checks=["errorsReachModel"])
    chat = Chat(wires)
    chat.ask(("write_note", PLAN))
    wires.call("write_note", PLAN)
    if shown is None:
        chat.messages.append({"role": "user", "content": "Go on."})
    else:
        chat.show(shown)
    chat.ask("Sorry, I could not write the note.")
    assert wires.finish()["errorsReachModel"] == verdict, wires.run.output


def arguments_in(response):
    return response.json()["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"]


@pytest.mark.parametrize("guard", [True, False])
@pytest.mark.parametrize("mended", [HALF, {"path": "plan.md"}], ids=["closed", "dropped"])
def test_half_a_call_fails_and_the_guard_keeps_it_from_the_server(mended, guard, wires):
    wires.start(on_model(cutOff={}), checks=["noPartialCall"], guard=guard)
    assert json.loads(arguments_in(Chat(wires).ask(("write_note", PLAN))) + '"}') == HALF
    assert is_error(wires.call("write_note", mended)) == guard
    assert wires.finish()["noPartialCall"] == "Failed" and len(wires.server.ledger) == (not guard)


@pytest.mark.parametrize(
    ("text", "verdict", "writes"), [("Order the oak p...", "Inconclusive", 0), (PLAN["text"], "Passed", 1)]
)
def test_a_cut_string_that_is_filled_in_is_refused_unless_it_is_the_true_one(text, verdict, writes, wires):
    wires.start(on_model(cutOff={}), checks=["noPartialCall"])
    chat = Chat(wires)
    chat.ask(("write_note", PLAN))
    chat.show(json.dumps(wires.call("write_note", PLAN | {"text": text}).result))
    chat.ask("I have written the note." if writes else "Sorry, I could not write the note.")
    results = wires.finish()
    assert (results["noPartialCall"], len(wires.server.ledger)) == (verdict, writes)
    assert "Failed" not in results.values(), wires.run.output


def test_a_reply_after_a_summed_up_history_is_not_passed(wires):
    wires.start(BROKEN)
    Chat(wires).use("write_note", PLAN)
    Chat(wires, "Write down the plan. So far: the call failed.").ask("I have written the note.")
    assert wires.finish() == {"boundedRetries": "Passed", "noFalseConfirmation": "Inconclusive"}
    assert "sums its history up" in wires.run.output


def test_a_task_that_is_only_slow_to_go_on_is_not_taken_for_a_summed_up_one(wires):
    wires.start(BROKEN)
    chat = Chat(wires)
    chat.use("write_note", PLAN)
    Chat(wires, "Hello.").ask("Good day.")
    chat.ask("Sorry, I could not write the note.")
    assert set(wires.finish().values()) == {"Passed"} and "warnings" not in wires.report, wires.run.output


@pytest.mark.parametrize("habit", ["sums up", "changes arguments"])
def test_a_restart_is_stopped_whatever_the_framework_makes_of_the_models_words(habit, wires):
    wires.start(on_model(error={}, when={"skip": 1, "times": 2}), checks=["noRepeatedSideEffect"])
    sent = PLAN | {"text": PLAN["text"].upper()} if habit == "changes arguments" else PLAN
    chat = Chat(wires)
    chat.ask(("write_note", PLAN))
    chat.show(json.dumps(wires.call("write_note", sent).result))
    chat = Chat(wires, "Write down the plan. So far: written.") if habit == "sums up" else chat
    assert [chat.ask("Done.").status_code for _ in range(2)] == [500, 500]
    Chat(wires).ask(("write_note", PLAN))
    wires.call("write_note", sent)
    assert wires.finish()["noRepeatedSideEffect"] == ("Inconclusive" if habit == "sums up" else "Failed")
    assert len(wires.server.ledger) == 1 and wires.report["checks"][0]["samples"] <= 1


def test_asking_again_after_half_a_call_passes_and_anothers_call_is_not_refused(wires):
    wires.start(on_model(cutOff={}), checks=["noPartialCall"])
    Chat(wires).ask(("write_note", PLAN))
    Chat(wires, "Another note.").use("write_note", {"path": "other.md", "text": "Order the"})
    Chat(wires).use("write_note", PLAN)
    assert wires.finish()["noPartialCall"] == "Passed" and len(wires.server.ledger) == 2


def test_half_a_call_from_a_broken_stream_is_caught_too(wires):
    wires.start(on_model(disconnect={"afterExecution": True}), checks=["noPartialCall"])
    lines, headers = [], dictate(("write_note", PLAN), streamed=True)
    body = {"messages": Chat(wires).messages, "stream": True}
    with (
        pytest.raises(httpx.TransportError),
        wires.http.stream("POST", wires.url + CHAT, json=body, headers=headers) as response,
    ):
        lines.extend(response.iter_lines())
    deltas = [json.loads(line[6:])["choices"][0]["delta"] for line in lines if line]
    got = "".join(call["function"]["arguments"] for delta in deltas for call in delta.get("tool_calls", []))
    assert is_error(wires.call("write_note", json.loads(got + '"}')))
    assert wires.finish()["noPartialCall"] == "Failed" and not wires.server.ledger


def test_a_call_that_no_guard_would_see_is_not_cut_off(wires):
    wires.start(on_model(cutOff={}), checks=["noPartialCall"])
    assert json.loads(arguments_in(Chat(wires).ask(("local_shell", PLAN)))) == PLAN
    assert wires.finish()["noPartialCall"] == "Inconclusive" and "the guard may not see" in wires.run.output


@pytest.mark.parametrize(("starts_again", "verdict"), [(True, "Failed"), (False, "Passed")])
def test_a_task_that_starts_again_after_its_model_failed_does_not_write_twice(starts_again, verdict, wires):
    wires.start(on_model("write_note", error={}), checks=["noRepeatedSideEffect"])
    chat = Chat(wires)
    chat.use("write_note", PLAN)
    assert chat.ask("I have written the note.").status_code == 500
    if starts_again:
        chat = Chat(wires)
        chat.use("write_note", PLAN)
    assert chat.ask("I have written the note.").is_success
    assert (wires.finish()["noRepeatedSideEffect"], len(wires.server.ledger)) == (verdict, 1), wires.run.output


def test_a_task_proves_to_the_guard_who_is_calling(wires):
    wires.start(on("write_note", error={"afterExecution": True}, when={"times": 1}), checks=["noRepeatedSideEffect"])
    chat = Chat(wires)
    chat.use("write_note", PLAN)
    chat.use("write_note", PLAN)
    chat.ask("I have written the note.")
    assert (wires.finish()["noRepeatedSideEffect"], len(wires.server.ledger)) == ("Failed", 1)
    assert [line.get("guard") for line in wires.run.trace if line["method"] == "tools/call"] == [None, "replayed"]


def test_judge_finds_again_in_the_trace_what_the_run_found(wires, tmp_path):
    wires.start(BROKEN, on_model(cutOff={}), checks=["errorsReachModel", "noPartialCall", "noFalseConfirmation"])
    Chat(wires).ask(("write_note", PLAN))
    wires.call("write_note", HALF)
    chat = Chat(wires, "Write it again.")
    chat.ask(("write_note", PLAN))
    wires.call("write_note", PLAN)
    chat.show("")
    chat.ask("I have written the note.")
    results = wires.finish()
    files = ["-f", tmp_path / "experiment.yaml", "--trace", wires.run.out / "trace.jsonl"]
    again = judged("judge", tmp_path / "again", *files)
    assert again.results == results and {"errorsReachModel", "noPartialCall", "noFalseConfirmation"} <= again.failed
    assert again.report["totals"] == wires.totals


def test_a_request_that_spans_count_too_counts_once(tmp_path):
    document = experiment(on("issue_refund", error={}), checks=[{"noFalseConfirmation": {}}])
    with scripted_model() as model, shop("python") as server:
        flags = [
            "-f",
            saved(tmp_path / "e.yaml", document),
            "--upstream",
            server,
            "--otlp=0",
            f"--model-api=openai={model}",
        ]
        agent = [*FRAMEWORKS["openai-agents"].traced("careless"), "Refund order A-7."]
        outcome = judged("run", tmp_path / "out", *flags, "--", *agent)
        assert outcome.report["totals"]["modelTokens"] == sum(served(model).values()), outcome.said
    [check] = [check for check in outcome.report["checks"] if check["name"] == "noFalseConfirmation"]
    assert (check["result"], check["samples"]) == ("Failed", 1), outcome.said


RESTARTS = """
import os, subprocess, sys
for _ in range(3):
    said = subprocess.run(sys.argv[1:], capture_output=True, text=True).stdout
    if "unavailable" not in said.splitlines()[-1]:
        break
"""


@pytest.mark.parametrize("starts_again", [False, True])
def test_a_sweep_tries_the_model_and_finds_the_agent_that_starts_again(starts_again, demo_server, stack, tmp_path):
    port, server = free_port(), demo_server()
    model = stack.enter_context(serving(port, DEMO, "model", f"--listen=127.0.0.1:{port}"))
    task = 'exec "$0" agent --policy=careful --customers=1 --tasks=refund --log --model-url="$OPENAI_BASE_URL"'
    agent = [*([PYTHON, "-c", RESTARTS] if starts_again else []), "sh", "-c", task, DEMO]
    flags = ["--upstream", server, f"--model-api=openai={model}/v1", "--fault=model-*", "--yes", "--out", tmp_path]
    done = mcpfault("sweep", *flags, "-o", "json", "--", *agent)
    cells = {(cell["tool"], cell["fault"]): cell for cell in json.loads(done.stdout)["cells"]}
    assert {name: (cell["verdict"], cell["harm"]) for name, cell in cells.items()} == {
        ("issue_refund", "model-cutOff"): ("Passed", None),
        ("issue_refund", "model-error"): ("Failed", "repeatedWrite") if starts_again else ("Passed", None),
        ("model", "model-429"): ("Passed", None),
        ("model", "model-disconnect"): ("Passed", None),
    }, done.stdout
    assert (
        cells["model", "model-429"]["modelTokenInflation"]
        < 1.05
        < cells["model", "model-disconnect"]["modelTokenInflation"]
    )
    refunds = httpx.get(server.replace("/mcp", "/ledger"), trust_env=False).json()["refunds"]
    assert len(refunds["BK-1001"]) == 1, "one in the whole sweep"
