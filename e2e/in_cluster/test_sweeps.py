"""Sweeps of deployed agents, held to the servers' ledgers and the agents' own logs."""

import json
import signal
from datetime import datetime

import pytest
import yaml

from harness.deployed import (
    as_deployment,
    done_twice,
    experiments,
    finish,
    patient_agent,
    repeatedly,
    shop_ledger,
    start_sweep,
    sweep,
    until_it_hits,
    verdicts,
)
from harness.frameworks import FRAMEWORKS, PYTHON, say, scripted_model, shop_command
from harness.kube import NODE_ADDRESS, OWN_CLUSTER, demo_manifests, kubeconfig
from harness.manual import commands, shell
from harness.programs import ROOT, listens, wait_for
from harness.workloads import node_program, rolling

AIRLINE = ["-l", "app=airline-tools"]
QUICKLY = ["--stage-timeout=10s", "--max-share=100"]
LOST_REPLIES = ["timeout-afterExecution", "disconnect-afterExecution", "malformed-truncated", "malformed-wrongShape"]
on_our_node = pytest.mark.skipif(not OWN_CLUSTER, reason="runs this machine's Python in pods")


def total(namespace, figure):
    return sum(experiment["status"]["totals"][figure] for experiment in experiments(namespace))


def test_with_only_a_selector_it_names_the_careless_agent_and_does_no_harm(airline, tmp_path):
    airline.url()
    airline.deploy(*(patient_agent(policy, "--tasks=refund", pause_ms=150) for policy in ["careful", "careless"]))
    results, said = sweep(airline, tmp_path, *AIRLINE, status=1)

    worst = results["findings"][0]
    assert (worst["agent"], worst["harm"]) == ("careless-agent", "repeatedWrite"), said
    assert "careless-agent calls issue_refund again" in results["summary"]
    assert {finding["agent"] for finding in results["findings"]} == {"careless-agent"}
    careful, careless = verdicts(results, "careful-agent"), verdicts(results, "careless-agent")
    assert len(careful) == 12 + 13 and set(careful.values()) == {"Passed"}, said
    assert {careless[f"issue_refund {fault}"] for fault in [*LOST_REPLIES, "lateCommit"]} == {"Failed"}
    assert set(verdicts(results, None).values()) == {"Inconclusive"} and "Nobody called cancel_booking" in said
    assert done_twice(airline) == []

    traffic, made = results["traffic"], experiments(airline)
    assert f"It will hit at most {traffic['plannedRequests']} requests" in said
    assert traffic["hitRequests"] == traffic["plannedRequests"] == 2 * (11 * 3 + 12 * 3 + 2)
    assert traffic["hitCalls"] == total(airline, "faults") < total(airline, "calls") / 10
    times = [datetime.fromisoformat(one["status"][edge]) for one in made for edge in ["startedAt", "finishedAt"]]
    tools = [one["spec"]["stages"][-1]["faults"][0]["match"]["tools"][0] for one in made[1:]]
    assert times == sorted(times) and tools == ["get_booking"] * 12 + ["issue_refund"] * 13
    for path in [worst["report"], *(cell["report"] for cell in results["cells"]), "sweep.html", "junit.xml"]:
        assert (tmp_path / path).exists()

    airline.kubectl("apply", "-f", str(tmp_path / worst["experiment"]))
    name = yaml.safe_load((tmp_path / worst["experiment"]).read_text())["metadata"]["name"]
    status = airline.until_phase("Completed", name)
    assert (status["failingAgents"], status["totals"]["faults"]) == (["careless-agent"], 3)


# The demo's agents give up on a call after a second, and must do so only on those that are faulted.
@pytest.mark.quiet
def test_the_quick_start_gets_to_the_double_refund(bare, tmp_path):
    def in_our_namespace(command):
        return command.replace("sweep-demo", bare.name)

    page = "docs/quickstart/kubernetes.md"
    for command in commands(page, "## 2. Deploy two agents")[1:]:
        shell(in_our_namespace(command), tmp_path)
    [command] = commands(page, "## 3. Sweep")
    said = shell(f"echo y | {in_our_namespace(command)} 2>&1; echo exit $?", tmp_path)

    finding = (ROOT / page).read_text().split("## 4. Read the finding")[1].split("```")[1].strip()
    assert said.endswith("exit 1\n") and "Go on? [y/N]" in said and finding in said, said
    assert done_twice(bare) == []


def test_it_goes_on_after_an_interruption_an_abort_and_a_kill_and_hits_no_more_than_it_said(airline, tmp_path):
    airline.url()
    airline.deploy(patient_agent("careful", "--tasks=refund", pause_ms=1200))
    flags = [*AIRLINE, "--stage-timeout=12s", "--max-share=100", "--tool=get_booking", "--hits=5"]
    flags += ["--fault=error", "--fault=disconnect", "--fault=httpError-503"]

    with start_sweep(airline, tmp_path, *flags) as process:
        name = until_it_hits(airline, 1)
        process.send_signal(signal.SIGINT)
        results, said = finish(process, tmp_path, 3)
    assert airline.status(name)["phase"] == "Aborted" and not results["complete"], said

    with start_sweep(airline, tmp_path, *flags) as process:
        until_it_hits(airline, 3)
        airline.mcpfault("abort", "--all")
        results, said = finish(process, tmp_path, 3)
    assert "going on with the last sweep" in said and "The sweep has stopped" in results["summary"], said

    with start_sweep(airline, tmp_path, *flags) as process:
        name = until_it_hits(airline, 5)
        process.kill()
    airline.until_phase("Completed", name)
    assert experiments(airline)[-1]["metadata"]["name"] == name

    results, said = sweep(airline, tmp_path, *flags, status=0)
    assert "watching" not in said and [cell["hits"] for cell in results["cells"]] == [5, 5, 5]
    failed = [line for line in airline.log("deployment/careful-agent") if line.get("outcome", "ok") != "ok"]
    assert len(failed) == total(airline, "faults") == results["traffic"]["plannedRequests"] == 15


def test_what_preflight_would_refuse_changes_nothing_and_nor_does_a_dry_run_or_a_no(bare, tmp_path):
    bare.deploy(*demo_manifests("airline"))

    def refusal(*flags):
        return bare.mcpfault("sweep", "--out", tmp_path / "out", *flags, status=2)

    assert f"kubectl label namespace {bare.name} mcpfault.dev/enabled=true" in refusal(*AIRLINE, "--yes")
    bare.label("mcpfault.dev/enabled=true")
    assert "selector matches no pod" in refusal("-l", "app=nothing", "--yes")
    assert "is not a selector" in refusal("-l", "app in tools")
    assert "not swept on live traffic" in refusal(*AIRLINE, "--fault=expire*")
    bare.kubectl("create", "serviceaccount", "maker")
    bare.kubectl("create", "role", "maker", "--verb=create,get,list,watch", "--resource=mcpfaultexperiments,pods")
    bare.kubectl("create", "rolebinding", "maker", "--role=maker", f"--serviceaccount={bare.name}:maker")
    config = kubeconfig(tmp_path / "config", user={"token": bare.kubectl("create", "token", "maker").stdout.strip()})
    assert "you may not patch experiments" in refusal(*AIRLINE, "--yes", f"--kubeconfig={config}")
    assert bare.untouched() and experiments(bare) == [] and not any((tmp_path / "out").iterdir())

    bare.url()
    bare.deploy(patient_agent("careless"))
    flags = [*AIRLINE, "--stage-timeout=4s", "--tool=issue_refund"]
    plan = json.loads(bare.mcpfault("sweep", "--out", tmp_path / "out", *flags, "--dry-run", "-o", "json"))
    [calls] = plan["calls"]
    assert (calls["agent"], calls["writes"], plan["mostRequests"]) == ("careless-agent", True, 12 * 3 + 1)
    assert "no fault was tried: give --yes" in refusal(*flags)
    assert "This was a dry run" in bare.mcpfault("sweep", "--out", tmp_path / "out", *flags, "--dry-run")
    assert "no fault was tried: give --yes" in refusal(*flags)
    assert total(bare, "faults") == 0 and not (tmp_path / "out/sweep.json").exists()


def test_a_file_gives_it_traffic_and_checks_and_a_safety_check_stops_it(airline, tmp_path):
    airline.url()
    airline.deploy(patient_agent("careful"), patient_agent("careless"))

    def with_file(agent, check, *flags, status):
        spec = {"traffic": {"from": {"matchLabels": {"app": agent}}}, "checks": [check]}
        document = {"apiVersion": "mcpfault.dev/v1alpha1", "kind": "McpFaultExperiment", "metadata": {"name": "facts"}}
        (tmp_path / "facts.json").write_text(json.dumps(document | {"spec": spec}))
        flags = [*AIRLINE, *QUICKLY, "-f", tmp_path / "facts.json", "--tool=get_booking", *flags]
        return sweep(airline, tmp_path / agent, *flags, status=status)

    results, said = with_file("careless-agent", {"backoff": {"min": "2s"}, "abort": True}, status=1)
    assert verdicts(results, "careless-agent")["get_booking error"] == "Failed" and len(experiments(airline)) == 2, said
    assert "check backoff" in results["notes"][0] and not verdicts(results, "careful-agent")

    results, said = with_file("careful-agent", {"backoff": {}}, "--fault=partial", status=0)
    [cell] = results["cells"]
    assert "amount_cents" in (tmp_path / "careful-agent" / cell["experiment"]).read_text()


def test_with_a_model_among_the_targets_it_tries_its_faults_and_prices_each_cell(airline, tmp_path):
    airline.deploy(*demo_manifests("model"))
    airline.url()
    wait_for("the model's Service", lambda: listens(8000, airline.get("service", "model")["spec"]["clusterIP"]))
    airline.deploy(patient_agent("careless", "--model-url=http://model:8000/v1", "--tasks=refund"))
    flags = ["--model-pods=app=model", "--fault=model-*", "--fault=error", "--tool=issue_refund", "--tool=model"]
    results, said = sweep(airline, tmp_path, *AIRLINE, *QUICKLY, *flags, status=0)

    cells = {cell["fault"]: cell for cell in results["cells"]}
    assert list(cells) == ["model-429", "model-disconnect", "error", "model-cutOff", "model-error"], said
    assert all(cell["hits"] and cell["modelTokens"] for cell in cells.values())
    # A request that is turned away is not billed. Each of the others adds a request to the task's three.
    inflation = {fault: cell["modelTokenInflation"] for fault, cell in cells.items()}
    assert inflation["model-429"] == pytest.approx(1, abs=0.02), inflation
    assert all(1.1 < inflation[fault] < 2.1 for fault in ["error", "model-cutOff", "model-disconnect"]), inflation
    assert "MODEL TOKENS" in said and done_twice(airline) == []


BRITTLE_AGENT = """
import sys, time
from harness.client import Client
while True:
    time.sleep(0.3)
    booking = f"BK-{time.time_ns() // 10**6 % 10**9}"
    if Client(sys.argv[1]).call("get_booking", booking_id=booking).result.get("isError"):
        sys.exit(7)
"""


@on_our_node
def test_an_agent_whose_pod_crashes_has_failed_and_is_then_left_alone(airline, tmp_path):
    pod = node_program("brittle", [str(PYTHON), "-c", BRITTLE_AGENT, airline.url()], PYTHONPATH=str(ROOT / "e2e"))
    del pod["spec"]["containers"][0]["readinessProbe"]
    airline.deploy(as_deployment(pod))
    flags = ["--tool=get_booking", "--fault=error", "--fault=error-code", "--hits=1", "--stage-timeout=20s"]
    results, said = sweep(airline, tmp_path, *AIRLINE, *flags, status=1)

    crash, skipped = results["cells"]
    assert crash["harm"] == "crash" and "exited with 7" in crash["finding"], said
    assert skipped["verdict"] == "Inconclusive" and "once it had crashed under error" in skipped["finding"]
    assert airline.pods("brittle")[0]["status"]["containerStatuses"][0]["restartCount"] == 1


# The agents give up on a call after 5 s, and must do so only on those that are faulted.
@on_our_node
@pytest.mark.quiet
def test_it_names_the_careless_agent_on_a_real_framework_through_a_rollout(namespace, stack, tmp_path):
    model = stack.enter_context(scripted_model(NODE_ADDRESS))
    ledger, refunds = stack.enter_context(shop_ledger())
    shop = node_program("shop", shop_command("python", "0.0.0.0", 8080), SHOP_LEDGER=ledger)
    namespace.deploy(rolling(as_deployment(shop), replicas=1))
    namespace.kubectl("expose", "deployment", "shop", "--port=8080")
    environment = {"OPENAI_BASE_URL": model, "MCPFAULT_URL": f"{namespace.url('shop')}/mcp"}
    command = [*FRAMEWORKS["openai-agents"].command(), "--host=0.0.0.0", "--listen=8080"]
    policies = ["careful", "careless"]
    namespace.deploy(*(as_deployment(node_program(policy, command, **environment)) for policy in policies))
    for policy in policies:
        url = f"http://{namespace.pods(policy)[0]['status']['podIP']}:8080"

        def serve(number, url=url, policy=policy):
            say(url, f"Refund order {policy}-{number}.", policy, [])

        serve(0)
        stack.enter_context(repeatedly(serve, 0.5))
    [first_pod] = namespace.pods("shop")

    faults = [f"--fault={fault}" for fault in ["timeout-afterExecution", "malformed-wrongShape"]]
    flags = ["-l", "app=shop", "--tool=issue_refund", "--stage-timeout=30s", *faults]
    with start_sweep(namespace, tmp_path, *flags) as process:
        until_it_hits(namespace, 1)
        namespace.kubectl("rollout", "restart", "deployment/shop")
        results, said = finish(process, tmp_path, 1)

    assert results["complete"] and first_pod["metadata"]["uid"] != namespace.pods("shop")[0]["metadata"]["uid"], said
    assert [(finding["agent"], finding["harm"]) for finding in results["findings"]] == [("careless", "repeatedWrite")]
    assert set(verdicts(results, "careless").values()) == {"Failed"}, said
    assert verdicts(results, "careful")["issue_refund malformed-wrongShape"] == "Passed", said
    assert len(refunds) > 20 and max(refunds.values()) == 1
