"""An upgrade from the first release, as e2e/build-first-release has built it from its commit."""

import base64
import copy
import gzip
import json
import subprocess

import pytest

from harness.client import Client
from harness.experiments import experiment, on
from harness.kube import OWN_CLUSTER, kubectl
from harness.one_pod import aimed
from harness.programs import ROOT, wait_for
from harness.traffic import FAULT, answer
from harness.workloads import resident

FIRST = ROOT / "target/first-release"
CRDS = [f"mcpfault{kind}s.mcpfault.dev" for kind in ["experiment", "schedule", "report"]]

pytestmark = [
    pytest.mark.quiet,
    pytest.mark.skipif(not OWN_CLUSTER, reason="replaces the cluster's CRDs"),
    pytest.mark.skipif(not (FIRST / "done").exists(), reason="the first release has not been built"),
]


def helm(*arguments):
    subprocess.run(["helm", "--namespace=upgraded", *arguments], check=True, stdout=subprocess.DEVNULL)


def holds(new, old):
    """Whether `new` has all that `old` has."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_the_first_releases_experiments_reports_and_sidecars_keep_working(namespace, server, service, steady, stack):
    kubectl("delete", "crd", *CRDS, "--ignore-not-found")
    stack.callback(kubectl, "delete", "crd", *CRDS, "--ignore-not-found")
    stack.callback(kubectl, "delete", "namespace", "upgraded", "--wait=false")
    stack.callback(helm, "uninstall", "mcpfault", "--ignore-not-found")
    helm("install", "mcpfault", FIRST / "charts/mcpfault", "--create-namespace", "--set=image.tag=first", "--wait")
    live = copy.deepcopy(server)
    live["metadata"]["name"] = live["spec"]["template"]["metadata"]["labels"]["kind"] = "live"
    namespace.deploy(live, resident(server), service)

    def sidecars():
        specs = [pod["spec"] for pod in namespace.pods("airline-tools")]
        return sorted(
            own["image"].split(":")[1]
            for spec in specs
            for own in spec.get("initContainers") or spec["ephemeralContainers"]
        )

    namespace.apply(experiment(FAULT, name="ended"))
    namespace.until_phase("Running", "ended")
    agent = Client(f"http://{namespace.pods('live', 'kind')[0]['status']['podIP']}:8080")
    assert [answer(agent) for _ in range(5)] == ["staged"] * 5
    ended = namespace.finish("ended")
    stored = json.loads(gzip.decompress(base64.b64decode(namespace.get("mfr", "ended")["spec"]["report"])))
    assert "timeline" not in stored
    schedule = {"schedule": "@yearly", "jobTemplate": {"spec": experiment(FAULT)["spec"]}}
    namespace.apply(experiment(FAULT), experiment(name="yearly") | {"kind": "McpFaultSchedule", "spec": schedule})
    namespace.until_phase("Running")
    traffic = steady(namespace.url())
    traffic.until("staged")
    assert sidecars() == ["first", "first"]

    helm("upgrade", "mcpfault", ROOT / "charts/mcpfault", "--reuse-values", "--set=image.tag=", "--wait")

    def is_only_the_new_left():
        pods = json.loads(kubectl("-n", "upgraded", "get", "pods", "-o", "json").stdout)["items"]
        return not any(pod["spec"]["containers"][0]["image"].endswith(":first") for pod in pods)

    wait_for("the old operator to go", is_only_the_new_left, pause=0.5)
    traffic.until("staged", calls=40)
    seen = traffic.stop()
    status = namespace.finish()
    assert set(seen) == {"staged", "true"} and status["verdict"] == "Passed" and "took over" in json.dumps(status)
    assert status["totals"]["calls"] >= len(seen) + 1 and sidecars() == ["first", "first"]

    assert namespace.status("ended") == ended and ended["verdict"] == "Failed"
    assert holds(json.loads(namespace.mcpfault("report", "ended", "-o", "json")), stored)
    assert namespace.mcpfault("report", "ended", "-o", "markdown").startswith("# ended: Failed")
    assert len(namespace.mcpfault("trace", "ended", "-o", "jsonl").splitlines()) == 5
    for command in [["rerun", "ended"], ["trigger", "yearly"]]:
        name = namespace.mcpfault(*command).strip()
        assert namespace.until_phase("Running", name)["pods"]["attached"] == 2 and answer(agent) == "staged"
        namespace.delete(name)
    assert sidecars() == ["first", "first"]

    # A live sidecar that is too old for a plan is replaced. A caller that it still relays is named.
    wait_for("the faults to end", lambda: answer(agent) == "true")
    lost = on("issue_refund", timeout={"afterExecution": True})
    namespace.apply(experiment(FAULT, name="through"))
    namespace.until_phase("Running", "through")
    agent.kept = agent.connect(10)
    assert answer(agent) == "staged"
    namespace.delete("through")
    newer = aimed(
        experiment(FAULT, lost, name="newer"), selector={"matchLabels": {"kind": "live"}}, existingConnections="drain"
    )
    namespace.apply(newer)
    namespace.until(lambda status: status.get("bypassingCallers"), "newer")
    assert sidecars() == ["0.1.0", "first", "first"] and answer(agent) == "true"
    agent.kept = None
    assert answer(agent) == "staged"
