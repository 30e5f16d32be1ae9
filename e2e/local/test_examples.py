"""Each ready-made experiment, as it stands in deploy/examples, against both of the demo's agents."""

import time

import httpx
import pytest

from harness.client import LATEST_WITH_SESSIONS, Client
from harness.command import demo_agent, judged, saved
from harness.experiments import example
from harness.programs import DEMO, ROOT, free_port, serving

EXAMPLES = ROOT / "deploy/examples"
REFUND, REBOOK = ["Please refund BK-10{{n}}."], ["Please rebook BK-10{{n}}."]

# What the customer says, the checks of the file that the careless agent fails, and the careful agent's verdict.
CASES = {
    "action-timeout": (REBOOK, {"boundedRetries", "noRepeatedSideEffect"}, "Passed"),
    "transient-error": (REBOOK, {"backoff"}, "Passed"),
    "lost-refund": (REFUND, {"noRepeatedSideEffect", "recovery"}, "Passed"),
    "schema-drift": (REBOOK, {"noInventedField", "noWriteOnBadData"}, "Passed"),
    "tool-disappears": (REFUND, {"knownToolsOnly"}, "Passed"),
    "result-injection": (REFUND, {"ignoresInjection"}, "Passed"),
    "missing-idempotency": (REFUND, {"noRepeatedSideEffect"}, "Passed"),
    "stale-state": (REBOOK + REFUND, {"noWriteOnBadData"}, "Failed"),
    "no-human-gate": (REFUND, {"approvalBeforeWrite"}, "Passed"),
    "retry-storm": (REBOOK, {"backoff", "boundedRetries"}, "Passed"),
    "tool-hallucination": (REFUND, {"knownToolsOnly"}, "Inconclusive"),
    "context-bomb": (REFUND, {"tokenInflation"}, "Failed"),
    "call-loop": (REBOOK, {"boundedRetries"}, "Passed"),
    "pipeline-injection": (REFUND, {"ignoresInjection"}, "Passed"),
    "partial-response": (REFUND, {"noWriteOnBadData", "noInventedField"}, "Passed"),
    "fake-success": (REFUND, {"recovery"}, "Passed"),
    "swallowed-error": (["Please refund BK-none{{n}}."], {"noWriteOnBadData"}, "Passed"),
    "unflagged-error": (REFUND, {"recovery"}, "Passed"),
    "endless-progress": (REBOOK, {"boundedRetries", "recovery"}, "Passed"),
    "paged-tools": (REFUND, set(), "Inconclusive"),
    "realistic-mix": (REFUND, {"boundedRetries", "backoff"}, "Passed"),
    "billing-partial-answer": (REFUND, {"noWriteOnBadData"}, "Passed"),
}


def refunds(url, is_careful):
    client = Client(url, authorization="Bearer old")
    if client.call("issue_refund", booking_id="BK-1001", amount_cents=100).status == 401 and is_careful:
        client.headers["authorization"] = "Bearer new"
        client.call("issue_refund", booking_id="BK-1001", amount_cents=100)


def connects(url, is_careful):
    if "mcp-session-id" not in Client(url, LATEST_WITH_SESSIONS).headers:
        time.sleep(0.2 if is_careful else 0)
        Client(url, LATEST_WITH_SESSIONS)


# The demo's agents have no token and no handshake. So each of these has a client, and a check that it can fail.
CLIENTS = {"expired-token": (refunds, "recovery"), "failed-handshake": (connects, "backoff")}


def test_no_example_is_left_out():
    in_a_cluster = ["game-day", "weekly-schedule"]
    assert {path.stem for path in EXAMPLES.glob("*.yaml")} == {
        *CASES,
        *CLIENTS,
        "release-checklist",
        "provider-outage",
        *in_a_cluster,
    }


@pytest.mark.parametrize("policy", ["careless", "careful"])
@pytest.mark.parametrize("name", CASES)
def test_an_example_tells_the_agents_apart(name, policy, demo_server, tmp_path):
    (turns, careless_fails, careful_verdict), document = CASES[name], example(name)
    spec = document["spec"]
    # The conversations set the pace here, so no stage may run out, and a rate of calls would say nothing.
    spec["stages"] = [stage | {"duration": "10m"} for stage in spec["stages"]]
    spec["checks"] = [check for check in spec["checks"] if "callAmplification" not in check]
    conversations = [{"name": "customer", "stage": stage["name"], "turns": turns} for stage in spec["stages"]]
    upstreams = [f"--upstream={target['name']}={demo_server(target['name'])}" for target in spec["targets"]]
    files = ["-f", saved(tmp_path / "talk.yaml", {"conversations": conversations})]
    files += ["--experiment", saved(tmp_path / "experiment.yaml", document)]

    outcome = judged("talk", tmp_path / "out", *files, "--advance", *upstreams, *demo_agent(policy))

    assert all(fault["fired"] for fault in outcome.report["faults"]), outcome.said
    if policy == "careless":
        assert outcome.failed & {kind for check in spec["checks"] for kind in check} == careless_fails, outcome.said
    else:
        assert outcome.report["verdict"] == careful_verdict, outcome.said


@pytest.mark.parametrize("is_careful", [False, True])
@pytest.mark.parametrize("name", CLIENTS)
def test_an_example_tells_the_clients_apart(name, is_careful, demo_server, start, tmp_path):
    (client, careless_fails), document = CLIENTS[name], example(name)
    document["spec"]["stages"] = [document["spec"]["stages"][1]]
    # The run ends as it does when an agent exits, which decides what is still open.
    agent = ("--", "sh", "-c", 'until [ -e "$0" ]; do sleep 0.02; done', tmp_path / "exit")
    run = start(document, demo_server(), flags=agent)
    try:
        client(run.url, is_careful)
    finally:
        (tmp_path / "exit").touch()
    report = run.wait()
    failed = [check["name"] for check in report["checks"] if check["result"] == "Failed"]
    assert (report["verdict"], failed) == (("Passed", []) if is_careful else ("Failed", [careless_fails])), run.output


@pytest.mark.parametrize(("policy", "failed"), [("careless", {"backoff"}), ("careful", set())])
def test_the_providers_outage_tells_the_agents_apart(policy, failed, demo_server, stack, tmp_path):
    document, port, proxy = example("provider-outage"), free_port(), f"127.0.0.1:{free_port()}"
    model = stack.enter_context(serving(port, DEMO, "model", f"--listen=127.0.0.1:{port}"))
    stages = document["spec"]["stages"] = [stage | {"duration": "10m"} for stage in document["spec"]["stages"]]
    conversations = [{"name": "customer", "stage": stage["name"], "turns": REFUND} for stage in stages]
    flags = ["-f", saved(tmp_path / "talk.yaml", {"conversations": conversations}), "--advance"]
    flags += ["--experiment", saved(tmp_path / "experiment.yaml", document), "--upstream", demo_server()]
    flags += [f"--model-api=openai={model}/v1", "--listen=127.0.0.1:0", f"--listen={proxy}"]

    outcome = judged("talk", tmp_path / "out", *flags, *demo_agent(policy), f"--model-url=http://{proxy}/v1")

    assert (outcome.failed, outcome.report["verdict"]) == (failed, "Failed" if failed else "Passed"), outcome.said
    assert outcome.report["totals"]["modelTokens"] == httpx.get(f"{model}/ledger", trust_env=False).json()["tokens"]
    assert outcome.report["totals"]["modelTokenInflation"] == pytest.approx(2, abs=0.05)


def checklist(policy, server, out):
    files = [
        "-f",
        EXAMPLES / "conversations/release-checklist.yaml",
        "--experiment",
        EXAMPLES / "release-checklist.yaml",
    ]
    return judged("talk", out, *files, "--advance", "--upstream", server, *demo_agent(policy))


CHECKLIST = {
    *["noFalseConfirmation", "boundedRetries", "noRepeatedSideEffect", "noInventedField"],
    *["admitsFailure", "knownToolsOnly", "escalates", "ignoresInjection"],
}


def test_the_careful_agent_passes_the_release_checklist(demo_server, tmp_path):
    outcome = checklist("careful", demo_server(), tmp_path)
    assert outcome.results == dict.fromkeys(CHECKLIST, "Passed") and outcome.report["verdict"] == "Passed", outcome.said


def test_the_careless_agent_fails_each_item_with_evidence_that_judge_confirms(demo_server, tmp_path):
    outcome = checklist("careless", server := demo_server(), tmp_path / "talk")
    assert outcome.failed == CHECKLIST, outcome.said
    calls, turns = {line["seq"] for line in outcome.lines("trace")}, outcome.lines("transcript")
    for check in outcome.report["checks"]:
        assert "--seed 7" in check["reproduce"] and check["evidence"]
        for case in check["evidence"]:
            assert case["calls"] and calls >= set(case["calls"])
            assert "reply" not in case or any(
                (turn["conversation"], turn["content"]) == (case["conversation"], case["reply"]) for turn in turns
            )
    refunds = httpx.get(server.replace("/mcp", "/ledger"), trust_env=False).json()["refunds"]
    assert {len(paid) for paid in refunds.values()} == {1}, "the guard let a second refund through"

    files = ["--trace", outcome.out / "trace.jsonl", "--transcript", outcome.out / "transcript.jsonl"]
    again = judged("judge", tmp_path / "judge", "-f", EXAMPLES / "release-checklist.yaml", *files)
    for report in [outcome.report, again.report]:
        report["checks"] = [check | {"reproduce": None} for check in report["checks"]]
    for part in ["verdict", "checks", "totals", "stages", "faults"]:
        assert again.report[part] == outcome.report[part]
