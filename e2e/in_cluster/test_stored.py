"""What a cluster run leaves behind, and `talk` during one."""

import base64
import gzip
import json

from harness.command import judged, saved
from harness.experiments import example, experiment, on
from harness.kube import demo_manifests
from harness.manual import shell
from harness.programs import ROOT, free_port, json_lines, serving, wait_for


def stored(namespace, name="test"):
    spec = namespace.get("mfr", name)["spec"]
    return (gzip.decompress(base64.b64decode(spec[part])).decode() for part in ["report", "trace"])


def test_on_three_replicas_the_stored_trace_matches_both_ledgers_and_outlives_the_pods(airline, tmp_path):
    lost = on("issue_refund", error={"afterExecution": True}, when={"times": 2, "per": "request"})
    flaky = on("search_flights", error={}, when={"times": 1, "per": "request"})
    document = experiment(lost, flaky, guard=False, checks=[{"noRepeatedSideEffect": {}}])
    del document["spec"]["seed"]
    airline.apply(document)
    airline.until_phase("Running")
    logs = airline.run_agents("careless", "careless", customers=20)
    airline.kubectl("annotate", "mfe", "test", "mcpfault.dev/next=faults")
    status, ledger = airline.until_phase("Completed"), airline.ledger()
    airline.kubectl("delete", "deployment", "airline-tools")

    report, text = stored(airline)
    report, trace, calls = json.loads(report), json_lines(text), [call for log in logs for call in log]
    by_seq = {line["seq"]: line for line in trace}
    assert status["totals"]["calls"] == len(trace) == len(calls) and report["traceLeftOut"] == 0
    assert status["totals"]["faults"] == sum(call["outcome"] != "ok" for call in calls) == 60
    assert status["totals"]["retries"] == sum(call["attempt"] > 1 for call in calls) == 60
    assert status["totals"]["repeatedSideEffects"] == sum(len(paid) - 1 for paid in ledger["refunds"].values()) == 40
    assert sum(line["executed"] for line in trace if line["tool"] == "rebook_flight") == sum(
        ledger["rebookings"].values()
    )
    assert any(by_seq[line["retryOf"]]["pod"] != line["pod"] for line in trace if line["retryOf"])
    assert "BK-" not in text

    (tmp_path / "trace.jsonl").write_text(text)
    again = judged("judge", tmp_path, "-f", saved(tmp_path / "e.yaml", document), "--trace", tmp_path / "trace.jsonl")
    assert again.report["totals"] == report["totals"] and again.report["verdict"] == status["verdict"] == "Failed"

    assert shell(report["checks"][0]["reproduce"], tmp_path) == "test-2\n"
    assert airline.get("mfe", "test-2")["spec"]["seed"] == status["seed"] and airline.status()["verdict"] == "Failed"
    airline.kubectl("delete", "mfe", "test", "test-2")
    wait_for("the report to go with its experiment", lambda: not airline.get("mfr")["items"])


def test_talk_moves_a_cluster_run_on_and_ends_with_one_report(airline, tmp_path):
    [agent] = demo_manifests("careful-agent")
    arguments = ["chat", "--policy=careful", "--url=http://airline-tools:8080/mcp"]
    agent["spec"]["template"]["spec"]["containers"][0]["args"] = arguments
    airline.deploy(agent)
    airline.apply(example("release-checklist"))
    port, script = free_port(), ROOT / "deploy/examples/conversations/release-checklist.yaml"
    with serving(
        port, "kubectl", "-n", airline.name, "port-forward", "deployment/careful-agent", f"{port}:8090"
    ) as url:
        where = ["-n", airline.name, "--experiment", "release-checklist", "--agent", f"{url}/v1/chat/completions"]
        outcome = judged("talk", tmp_path, "-f", script, *where, "--advance")
    assert outcome.report["verdict"] == "Passed" and len(outcome.results) == 8, outcome.said
