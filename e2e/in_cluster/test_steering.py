"""Planning a run, steering it live and limiting its reach, as the client sees it."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest

from harness.client import Client
from harness.experiments import example, experiment, on
from harness.kube import OWN_CLUSTER, demo_manifests, kubectl
from harness.programs import wait_for
from harness.terminal import terminal
from harness.traffic import FAULT, answer
from harness.workloads import rolling

pytestmark = pytest.mark.skipif(not OWN_CLUSTER, reason="calls pods and Services by their addresses")


def from_now(seconds):
    return f"{datetime.now(UTC) + timedelta(seconds=seconds):%FT%TZ}"


def clients(namespace):
    return [Client(f"http://{pod['status']['podIP']}:8080") for pod in namespace.pods("airline-tools")]


@pytest.mark.quiet
def test_each_edit_and_command_reaches_every_pod_within_a_second(airline, steady):
    airline.apply(experiment(FAULT, checks=[{"boundedRetries": {}, "faults": ["get_booking"]}]))
    airline.until_phase("Running")
    streams = [steady(f"http://{pod['status']['podIP']}:8080") for pod in airline.pods("airline-tools")]

    def edit(*faults):
        patch = [{"op": "replace", "path": "/spec/stages/0/faults", "value": faults}]
        return "patch", "mfe", "test", "--type=json", f"--patch={json.dumps(patch)}"

    def annotate(annotation):
        return "annotate", "--overwrite", "mfe", "test", f"mcpfault.dev/{annotation}"

    for command, wanted in [
        (annotate("toggles=get_booking=off"), "true"),
        (annotate("toggles-"), "staged"),
        (edit(), "true"),
        (edit(FAULT | {"name": "other"}), "staged"),
        (annotate("paused=true"), "true"),
        (annotate("paused-"), "staged"),
        (annotate("abort=paged"), "true"),
    ]:
        airline.kubectl(*command)
        done = time.monotonic()
        for stream in streams:
            stream.until(wanted, calls=3)
        late = max(began - done for stream in streams for began, got in [*stream.calls, (done, "")] if got != wanted)
        print(f"{command[-1][:40]}: {late:.2f} s")
        assert late < 1

    assert "aborted: paged" in airline.until_reason("Inconclusive")
    airline.kubectl(*annotate("abort-"))
    assert set(streams[0].next(30)) == {"true"} and airline.status()["phase"] == "Aborted"
    assert "the run has ended" in airline.kubectl(*edit(FAULT), check=False).stderr
    assert "never runs again" in airline.mcpfault("resume", "test", status=2)
    fired = {
        fault["name"]: fault["fired"]
        for fault in json.loads(airline.mcpfault("report", "test", "-o", "json"))["faults"]
    }
    assert set(fired) == {"get_booking", "other"} and sum(fired.values()) == airline.status()["totals"]["faults"]


def test_a_pause_lets_held_calls_go_and_stops_the_clock_and_a_manual_stage_waits(namespace, server, stack):
    namespace.deploy(server)
    held = on("get_booking", timeout={"afterExecution": True})
    stages = [{"name": "ready", "manual": True}, {"name": "held", "duration": "1m", "faults": [held]}]
    namespace.apply(experiment(stages=stages, settle="12s"))
    assert "stageEndsAt" not in namespace.until_phase("Running")
    [client] = clients(namespace)
    assert answer(client) == "true" and "in stage held" in namespace.mcpfault("next", "test")
    ends, waiting = namespace.status()["stageEndsAt"], client.connect(30)
    call = client.message("tools/call", {"name": "get_booking", "arguments": {"booking_id": "BK-1"}})
    waiting.request(
        "POST", "/mcp", json.dumps(call), client.headers | {"mcp-method": "tools/call", "mcp-name": "get_booking"}
    )
    assert answer(client, "BK-2", timeout=1) == "timeout"
    assert "Paused" in namespace.mcpfault("pause", "test") and b"BK-1" in waiting.getresponse().read()
    assert answer(client) == "true" and "has no fault slow" in namespace.mcpfault(
        "toggle", "test", "slow", "on", status=2
    )
    namespace.kubectl("annotate", "mfe", "test", "mcpfault.dev/toggles=slow")
    assert "write FAULT=on or FAULT=off" in namespace.until_reason("NotUnderstood")
    assert "Running" in namespace.mcpfault("resume", "test") and namespace.status()["stageEndsAt"] > ends
    assert answer(client, "BK-3", timeout=1) == "timeout" and "Completed" in namespace.mcpfault("next", "test")


def test_the_live_view_shows_the_flow_and_its_keys_steer(namespace, server, steady):
    namespace.deploy(server)
    namespace.apply(experiment(FAULT))
    traffic = steady(clients(namespace)[0].url.geturl())
    with terminal("watch", "-n", namespace.name, "test", "--exit-status") as view:
        view.until("bare → server → get_booking")
        # The flow comes from the report, and the clock from the status, which may be a second behind it.
        view.until(" left")
        view.press("1")
        view.until("[1] get_booking: off")
        traffic.until("true")
        view.press("p")
        view.until("paused, with no faults")
        view.press("a")
        assert view.wait() == 3 and "pressed the abort key" in view.text()


def test_a_run_waits_for_its_time_and_one_that_missed_it_never_starts(namespace, server):
    namespace.deploy(server)
    namespace.apply(
        experiment(FAULT, name="late", startAt=from_now(-120), startDeadline="1m"),
        experiment(FAULT, name="far-off", startAt=from_now(3600)),
        experiment(FAULT, name="too-long", stages=[{"duration": "2h1s"}]),
    )
    assert "missed its startDeadline" in namespace.until_reason("Inconclusive", "late")
    assert "it starts at" in namespace.until_reason("WaitingForStart", "far-off")
    assert "a run may last 2h" in namespace.until_reason("NotAllowed", "too-long") and namespace.untouched()
    assert namespace.mcpfault("abort", "--all").count(": Aborted") == 2 and namespace.untouched()
    namespace.apply(experiment(FAULT, startAt=(start := from_now(4))))
    assert namespace.until_phase("Running")["startedAt"] >= start


def test_a_schedule_makes_one_run_for_many_missed_times_and_keeps_a_short_history(namespace, server):
    namespace.deploy(server)
    schedule = example("weekly-schedule")
    schedule["spec"] |= {"startingDeadlineSeconds": 2_000_000, "failedJobsHistoryLimit": 0}

    def runs():
        return [run["metadata"]["name"] for run in namespace.get("mfe")["items"]]

    def last_ran(days_ago):
        status = {"lastScheduleTime": from_now(-86400 * days_ago), "lastSkippedTime": None}
        namespace.kubectl(
            "patch",
            "mfs",
            "weekly",
            "--subresource=status",
            "--type=merge",
            f"--patch={json.dumps({'status': status})}",
        )

    def skipped(why):
        wait_for(why, lambda: why in namespace.status("weekly", "schedule").get("lastSkippedReason", ""))

    namespace.apply(schedule)
    due = datetime.fromisoformat(
        wait_for("a time", lambda: namespace.status("weekly", "schedule").get("nextScheduleTime"))
    )
    assert due.weekday() == 1 and due.hour in [8, 9] and not runs()
    last_ran(60)
    [run] = wait_for("a run", runs, pause=0.5)
    assert namespace.until_phase("Running", run)["pods"]["faulty"] == 1 and runs() == [run]

    schedule["spec"] |= {"schedule": "@daily"}
    namespace.apply(schedule)
    last_ran(60)
    skipped("was still going")
    schedule["spec"] |= {"suspend": True}
    namespace.apply(schedule)
    namespace.kubectl("annotate", "mfe", run, "mcpfault.dev/abort=true")
    wait_for("its deletion", lambda: not runs(), pause=0.5)
    last_ran(60)
    skipped("suspended")
    namespace.apply(schedule | {"spec": schedule["spec"] | {"timeZone": "Mars/Olympus"}})
    wait_for(
        "the complaint", lambda: "spec.timeZone" in namespace.status("weekly", "schedule")["conditions"][0]["message"]
    )
    assert not runs()


def test_a_rolling_update_drops_no_call_and_stays_within_faulty_pods(namespace, server, service, steady):
    namespace.deploy(rolling(server, replicas=3), service)
    document = experiment(FAULT)
    document["spec"]["targets"][0]["faultyPods"] = "50%"
    namespace.apply(document)
    assert namespace.until_phase("Running")["pods"]["faulty"] == 1
    traffic = steady(namespace.url())
    assert sorted(answer(client) for client in clients(namespace)) == ["staged", "true", "true"]
    namespace.kubectl("rollout", "restart", "deployment/airline-tools")
    namespace.kubectl("rollout", "status", "deployment/airline-tools")
    namespace.until(lambda status: [status["pods"][count] for count in ["selected", "attached", "faulty"]] == [3, 3, 1])
    assert sorted(answer(client) for client in clients(namespace)) == ["staged", "true", "true"]
    assert set(traffic.stop()) == {"staged", "true"} and namespace.status()["phase"] == "Running"

    namespace.kubectl("scale", "deployment/airline-tools", "--replicas=0")
    assert "has lost its ready pods" in namespace.until_reason("Inconclusive")


def test_only_callers_that_traffic_from_selects_are_faulted_and_an_abort_check_ends_the_run(
    namespace, server, service, steady
):
    namespace.deploy(server, service)
    outsider = steady(namespace.url())
    check = {"boundedRetries": {"max": 1}, "abort": True}
    namespace.apply(experiment(FAULT, traffic={"from": {"matchLabels": {"app": "careless-agent"}}}, checks=[check]))
    namespace.until_phase("Running")
    outsider.next(20)
    namespace.deploy(*demo_manifests("careless-agent"))
    status = namespace.until_phase("Aborted")
    assert status["verdict"] == "Failed" and "check boundedRetries failed" in namespace.until_reason("Failed")
    agents = json.loads(namespace.mcpfault("report", "test", "-o", "json"))["agents"]
    assert outsider.story() == ["true"] and [agent["name"] for agent in agents] == ["careless-agent"]


def test_deleting_the_namespace_in_mid_fault_does_not_hang(namespace, server, steady):
    namespace.deploy(rolling(server, replicas=1))
    namespace.apply(experiment(FAULT))
    traffic = steady(clients(namespace)[0].url.geturl(), timeout=1)
    traffic.until("staged")
    kubectl("delete", "namespace", namespace.name, "--timeout=120s")
    assert traffic.since(0)[-1] in ["cut", "timeout"]
