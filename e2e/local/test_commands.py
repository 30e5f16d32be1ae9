"""`demo`, `validate` and `run`, as people use them."""

import json
import re
import shlex
import subprocess

import httpx
import pytest

from harness.client import LATEST_WITH_SESSIONS, Client
from harness.command import judged, mcpfault, saved
from harness.experiments import experiment, on
from harness.programs import DEMO, MCPFAULT, free_port, wait_for


def test_the_demo_fails_the_careless_agent_and_passes_the_careful_one(tmp_path):
    done = mcpfault("demo", "--out", tmp_path)
    assert done.returncode == 0 and re.search(r"verdict +Failed +Passed", done.stdout), done.stdout
    careless = json.loads((tmp_path / "careless/report.json").read_text())
    assert re.search(rf"ledger +{careless['totals']['repeatedSideEffects']} +0\n", done.stdout)


@pytest.mark.parametrize("command", [["validate"], ["run", "--upstream", "http://127.0.0.1:9"]])
def test_a_bad_file_exits_with_2_and_names_the_field(command):
    done = mcpfault(*command, "-f", "-", text=json.dumps(experiment({"error": {}, "when": {"percent": 101}})))
    assert done.returncode == 2 and "spec.stages[0].faults[0].when.percent: must be at most 100" in done.stderr


@pytest.mark.parametrize(
    ("fault", "field"),
    [
        ({"error": {"flagged": False, "code": -32603}}, "error"),
        ({"timeout": {"progressEvery": "9ms"}}, "timeout"),
        ({"paginate": {"pageSize": 0}}, "paginate.pageSize"),
    ],
)
def test_settings_that_a_fault_cannot_have_are_refused(fault, field):
    done = mcpfault("validate", "-f", "-", text=json.dumps(experiment(fault)))
    assert done.returncode == 2 and f"spec.stages[0].faults[0].{field}" in done.stderr, done.stderr
    assert "unknown field" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--upstream", "localhost:8080"], "the upstream of server"),
        (["--upstream", "http://127.0.0.1:9", "--out", "/dev/null/out"], "--out: cannot write"),
        (["--upstream", "http://127.0.0.1:9", "--", "/no/such/agent"], "cannot start /no/such/agent"),
    ],
)
def test_bad_flags_exit_with_2(arguments, complaint):
    done = mcpfault("run", "-f", "-", *arguments, text=json.dumps(experiment()))
    assert done.returncode == 2 and complaint in done.stderr, done.stderr


def test_a_command_gets_the_proxy_and_its_failure_is_the_verdict(demo_server, tmp_path):
    file, server = saved(tmp_path / "e.yaml", experiment({"error": {}})), demo_server()
    script = 'echo "at $MCPFAULT_URL and $MCPFAULT_URL_AIR_LINE"; exit $0'
    for status, verdict, reason in [(0, "Inconclusive", "no call reached the proxy"), (7, "Failed", "exit status: 7")]:
        outcome = judged(
            "run", tmp_path, "-f", file, "--upstream", f"air-line={server}", "--", "sh", "-c", script, status
        )
        assert re.search(r"at (http://127.0.0.1:\d+/mcp) and \1\n", outcome.said)
        assert outcome.report["verdict"] == verdict and reason in outcome.report["reasons"][0]


def test_the_command_that_a_failed_check_gives_hits_the_same_calls(demo_server, tmp_path):
    document = experiment({"error": {}, "when": {"percent": 50}}, checks=[{"boundedRetries": {"max": 0}}])
    del document["spec"]["seed"]
    agent = [DEMO, "agent", "--policy=careless", "--customers=12", "--pause-ms=0", "--timeout-ms=30000"]
    first = judged(
        "run", tmp_path, "-f", saved(tmp_path / "e.yaml", document), "--upstream", demo_server(), "--", *agent
    )
    hits = [(line["tool"], line["faults"]) for line in first.lines("trace")]
    (tmp_path / "trace.jsonl").unlink()
    again = shlex.split(first.report["checks"][0]["reproduce"])
    assert subprocess.run([MCPFAULT, *again[1:]], capture_output=True).returncode == 1
    assert [(line["tool"], line["faults"]) for line in first.lines("trace")] == hits


def test_a_local_run_serves_metrics(start, demo_server):
    address = f"127.0.0.1:{free_port()}"
    run = start(experiment({"error": {}}), demo_server(), flags=("--metrics", address))
    Client(run.url).call('odd"tool\\')
    wanted = r'mcpfault_faults_total{target_namespace="default",experiment="test",stage="faults",server="server",'
    wanted += r'agent="bare",tool="odd\"tool\\",fault="error",kind="error"} 1'
    wait_for("the fault", lambda: wanted in httpx.get(f"http://{address}/metrics", trust_env=False).text)


@pytest.mark.parametrize("payloads", [False, True])
def test_a_trace_holds_values_only_on_request_and_credentials_never(rig, payloads):
    _, run, client = rig(on("pay", delay={"duration": "1ms"}), recordPayloads=payloads)
    client.headers["authorization"] = "Bearer header-secret"
    client.call("pay", order_id="ORDER-42", api_key="argument-secret")
    run.finish()
    stored = "".join(path.read_text() for path in run.out.iterdir())
    assert ("ORDER-42" in stored) == payloads and "-secret" not in stored


def test_traffic_limits_the_run_to_its_headers_and_names_agents(rig):
    traffic = {"headers": {"x-tenant": "game-day"}, "agentHeader": "x-agent"}
    _, run, outsider = rig(on("pay", error={}), traffic=traffic)
    assert not outsider.call("pay").result.get("isError")
    assert Client(run.url, x_tenant="game-day", x_agent="planner").call("pay").result["isError"]
    report = run.finish()
    assert report["totals"]["calls"] == 1 and [agent["name"] for agent in report["agents"]] == ["planner"]


def traceparent(trace, span):
    return {"traceparent": f"00-{trace:032x}-{span:016x}-01"}


@pytest.mark.parametrize(
    ("conversation", "ann", "ann_again", "bo", "retries"),
    [
        ({"header": "x-chat"}, {"x-chat": "ann"}, {"x-chat": "ann"}, {"x-chat": "bo"}, [None, None, 1]),
        ({"header": "traceparent"}, traceparent(1, 1), traceparent(1, 2), traceparent(2, 1), [None, None, 1]),
        ({"session": {}}, {"mcp-session-id": "a"}, {"mcp-session-id": "a"}, {"mcp-session-id": "b"}, [None, None, 1]),
        ({"source": {}}, {"x-chat": "ann"}, {"x-chat": "ann"}, {"x-chat": "bo"}, [None, 1, 2]),
    ],
)
def test_a_conversation_tells_one_persons_retry_from_anothers_call(rig, conversation, ann, ann_again, bo, retries):
    _, run, client = rig(on("pay", error={}), revision=LATEST_WITH_SESSIONS, traffic={"conversation": conversation})
    for headers in [ann, bo, ann_again]:
        client.headers |= headers
        client.call("pay")
    run.finish()
    assert [line["retryOf"] for line in run.trace] == retries
