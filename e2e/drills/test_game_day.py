"""The walkthrough of docs/guides/game-days.md, with a real Prometheus behind its abort check and both dashboards."""

import json
import re
import time

import pytest

from harness.chat import chat
from harness.dashboard import FROM_A_MODELS_API, FROM_SPANS, Dashboard
from harness.experiments import example, experiment
from harness.kube import NODE_ADDRESS, kubeconfig
from harness.manual import commands, shell
from harness.programs import wait_for
from harness.prometheus import prometheus
from harness.traffic import FAULT

NO_REPEATS = {"attempted": 0, "stopped": 0, "reallyRun": 0}


@pytest.fixture
def watched(install, namespace, stack, tmp_path):
    """An operator that may query a Prometheus, which scrapes both of its replicas and whatever else is added."""
    targets, addresses = tmp_path / "targets.json", []

    def scrape(pods, port):
        addresses.extend(f"{pod['status']['podIP']}:{port}" for pod in pods)
        targets.write_text(json.dumps([{"targets": addresses}]))

    scrape([], 0)
    jobs = [{"job_name": "pods", "file_sd_configs": [{"files": [str(targets)], "refresh_interval": "1s"}]}]
    server = stack.enter_context(prometheus(tmp_path, jobs, NODE_ADDRESS))
    room = stack.enter_context(chat())
    queried = {"url": server.url, "namespaces": [namespace.name], "headers": {"X-Scope-OrgID": "shop"}}
    operator = install(room.secret, prometheus=queried, notifications={"secret": "chat"}, webhook={"enabled": True})
    scrape(operator.replicas(), 8080)
    wait_for("the first scrape", lambda: server.total("mcpfault_operator_leader"))
    return server, scrape, room


def columns(rows, prefix="", suffix=""):
    """What a table's columns should hold, from rows of the report."""
    named = {prefix + row["name"] + suffix: row for row in rows if row["calls"]}
    flat = {name: row | row.get("repeats", NO_REPEATS) for name, row in named.items()}
    counts = [
        {name: row[key] for name, row in flat.items()}
        for key in ["calls", "faults", "retries", "attempted", "reallyRun", "refused"]
    ]
    shares = {name: row["recoveryShare"]["value"] for name, row in named.items() if row["recoveryShare"]}
    inflation = {name: row["tokenInflation"] for name, row in named.items() if "tokenInflation" in row}
    return [*counts[:3], pytest.approx(shares, abs=1e-4), pytest.approx(inflation, abs=1e-4), *counts[3:]]


def test_a_failing_prometheus_check_aborts_the_game_day_and_every_panel_agrees_with_the_report(
    watched, namespace, tmp_path
):
    (server, scrape, room), began = watched, time.time()
    config = kubeconfig(tmp_path / "kubeconfig", namespace=namespace.name)

    def follow(heading):
        return "".join(
            shell(command, tmp_path, KUBECONFIG=str(config))
            for command in commands("docs/guides/game-days.md", heading)
        )

    assert "request_approval" in follow("### Set the stage")
    checked = follow("### Check first")
    assert "would hit issue_refund on airline" in checked and f"{namespace.name}/careful-agent" in checked
    assert "game-day could start. Nothing was changed." in checked, checked
    follow("### Start")
    scrape(namespace.pods("airline-tools") + namespace.pods("billing-tools"), 17412)
    namespace.until(lambda status: status["totals"]["recovered"] >= 2, "game-day")
    namespace.kubectl("annotate", "mfe", "game-day", "mcpfault.dev/toggles=slow=on")
    namespace.until(lambda _: '"slow"' in namespace.mcpfault("trace", "game-day", "-o", "json"), "game-day")
    live = Dashboard("game-day", server, began, namespace=namespace.name, experiment="game-day", agent=".*", tool=".*")
    assert live.values("Stage") == [{"flaky-search": 1}] and live.values("Verdict") == [{"Undecided": 1}]
    for title, value in [
        ("Paused", 0),
        ("Halted", 0),
        ("Attached pods", 4),
        ("Share attached", 1),
        ("Bypassing connections", 0),
        ("Exposed writes", 0),
    ]:
        assert live.values(title) == [{"": value}], title
    follow("### Steer")
    said = follow("### See what happened")
    report = json.loads((tmp_path / "out/report.json").read_text())
    totals, results = report["totals"], {check["name"]: check["result"] for check in report["checks"]}
    assert (report["phase"], report["stage"], report["verdict"]) == ("Aborted", "billing-down", "Failed")
    assert "check failed-calls failed" in said and "billing → get_account" in said
    assert results["failed-calls"] == "Failed" and results["noRepeatedSideEffect"] == "Passed"
    assert {row["name"] for row in report["servers"] if row["faults"]} == {"airline", "billing"}
    [post] = wait_for("the post", lambda: room.posts)
    assert "game-day: Failed" in post["text"] and "check failed-calls failed" in post["text"]
    page = (tmp_path / "report.md").read_text()
    story = [
        "stage baseline began",
        "slow in stage flaky-search was turned off",
        "paused",
        "resumed",
        "hit its first",
        "aborted",
    ]
    assert page.startswith("# game-day: Failed") and re.search(
        ".*".join(story), page.split("## Timeline")[1], re.DOTALL
    )

    wait_for(
        "the last scrape",
        lambda: (
            server.total('mcpfault_verdict{verdict="Failed"}')
            and server.total("mcpfault_calls_total") == totals["calls"]
        ),
    )
    wait_for(
        "the sidecars' last scrape",
        lambda: len(server.ask("query", query="mcpfault_sidecar_plan_active == 0")["result"]) == 4,
    )
    settled = time.time()
    wait_for("the last step", lambda: time.time() > settled + 5)
    day = Dashboard("game-day", server, began, namespace=namespace.name, experiment="game-day", agent=".*", tool=".*")
    trace = [json.loads(line) for line in (tmp_path / "out/trace.jsonl").read_text().splitlines()]
    assert day.values("Verdict") == [{"Failed": 1}] and day.values("Stage") == [{}]
    for title, value in [
        ("Recovery share", totals["recoveryShare"]["value"]),
        ("Retries per fault", totals["retriesPerFault"]),
        ("Token inflation", totals["tokenInflation"]),
        ("Repeats attempted", totals["repeatedSideEffects"]),
        ("Repeats stopped", totals.get("repeats", NO_REPEATS)["stopped"]),
        ("Repeats really run", totals.get("repeats", NO_REPEATS)["reallyRun"]),
        ("Refused by the guard", totals["refused"]),
        ("Tool tokens", totals["toolTokens"]),
    ]:
        assert day.values(title) == [{"": pytest.approx(value, abs=1e-4)}], title
    # No event is missing from a graph: not even the first of a series, which `rate` would lose.
    assert day.events("Faults") == [{fault["name"]: fault["fired"] for fault in report["faults"] if fault["fired"]}]
    outcomes = [line["outcome"] for line in trace]
    assert day.events("Outcomes") == [{outcome: outcomes.count(outcome) for outcome in outcomes}]
    assert day.events("Retries") == [{"careful-agent": totals["retries"]}]
    assert day.events("Tool tokens against expected") == [{"": totals["toolTokens"]}, {"": totals["expectedTokens"]}]
    for title, spread in [("Recovery time", totals["recoverySeconds"]), ("Latency", totals["callSeconds"])]:
        median, high = (max(answer[""]) for answer in day.panel(title))
        # A histogram's bucket is at most four times as wide as the one before.
        assert spread["min"] / 4 <= median <= high <= spread["max"] * 4, title
    for label in ["agent", "tool", "stage"]:
        assert day.values(f"By {label}") == columns(report[f"{label}s"]), label
    assert day.values("Checks") == [{f"{name}/{result}": 1 for name, result in results.items()}]
    lengths = {stage["name"]: stage["seconds"] for stage in report["stages"]}
    assert set(day.annotation("Stages")) == set(lengths)
    assert set(day.annotation("Stage starts")) == {f"game-day/{stage}" for stage in lengths}
    assert day.values("Stages")[1] == pytest.approx(lengths, abs=1e-3)
    assert day.values("Aborted") == [{"failed-calls/CheckFailed": 1}]

    runs, run = Dashboard("runs", server, began, namespace=".*", experiment=".*"), f"game-day/{namespace.name}"
    assert runs.values("Runs") == [{f"{run}/Failed": 1}, *columns([totals | {"name": run}]), {}, {}]
    assert runs.annotation("Stage starts").keys() == day.annotation("Stage starts").keys()
    assert runs.values("Agents by run") == columns(report["agents"], suffix=f"/{run}")
    assert len(runs.values("Checks by run")[0]) == 3
    for title, value in [
        ("Leader", 1),
        ("Halted", 0),
        ("Active experiments", 0),
        ("Sidecars", 4),
        ("Lost records", 0),
        ("Relayed unread", 0),
    ]:
        assert runs.values(title) == [{"": value}], title
    assert {state: max(pods) for state, pods in runs.panel("Pods")[0].items()} == {
        "selected": 4,
        "attached": 4,
        "faulty": 4,
    }
    assert max(runs.panel("Sidecars with a plan")[0][""]) == 4 and max(runs.panel("Connections")[0][""]) < 20
    assert (
        day.unasked.keys() & live.unasked.keys() == FROM_SPANS | FROM_A_MODELS_API | {"Refusals"} and not runs.unasked
    )

    choices = {
        "namespace": {namespace.name},
        "experiment": {"game-day"},
        "agent": {"careful-agent"},
        "tool": {row["name"] for row in report["tools"]},
    }
    for board in [day, runs]:
        assert all(set(offered) == choices[name] for name, offered in board.choices().items())

    assert re.search(r"game-day .* Failed .*\n +game-day-2 .* Failed .*failed-calls", follow("### Next week"))
    assert "| verdict | Failed | Failed |" in (tmp_path / "comparison.md").read_text()
    assert day.choices()["experiment"] == ["game-day-2", "game-day"]


def test_the_examples_safety_check_lets_no_fault_fire_when_nothing_is_scraped(
    install, namespace, server, steady, stack, tmp_path
):
    empty = stack.enter_context(prometheus(tmp_path, [], NODE_ADDRESS))
    install(replicas=1, prometheus={"url": empty.url, "namespaces": ["*"]})
    namespace.deploy(server)
    document = experiment(FAULT, name="game-day", checks=example("game-day")["spec"]["checks"][-1:])

    def safety(query, *arguments, abort=True, status=1):
        checked = experiment(FAULT, checks=[{"abort": abort, "prometheus": {"query": query, "max": 1}}])
        findings = namespace.preflight(checked, *arguments, status=status)["findings"]
        return [f"{one['level']}: {one['message']}" for one in findings if one["topic"] == "safety"]

    assert "no fault would fire: the query gives no value" in safety("mistyped_total")[0]
    assert "parse error" in safety("sum(")[0] and "gives 2, which is above 1" in safety("vector(2)")[0]
    assert safety("mistyped_total", abort=False, status=0)[0].startswith("warning")
    for way in [[], ["--prometheus", empty.url]]:
        assert safety("vector(8 / 15)", *way, status=0) == ["ok: check prometheus reads 0.533, which is in range"]
    namespace.preflight(document, status=1)

    traffic = steady(f"http://{namespace.pods('airline-tools')[0]['status']['podIP']}:8080")
    namespace.apply(document)
    assert "failed-calls has no good reading" in namespace.until_reason("NoSafetyReading", "game-day")
    why = namespace.until_reason("Inconclusive", "game-day")
    assert "check failed-calls could not be made for 30 s: the query gives no value" in why
    assert traffic.story() == ["true"]
