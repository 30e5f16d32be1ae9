"""An upgrade from the last release, as e2e/build-last-release has built it from its commit."""

import base64
import copy
import gzip
import json
import os
import subprocess
import tomllib

import pytest

from harness.client import Client
from harness.experiments import experiment
from harness.kube import OWN_CLUSTER, kubectl
from harness.one_pod import aimed
from harness.programs import ROOT, wait_for
from harness.traffic import FAULT, answer
from harness.workloads import resident

LAST = ROOT / "target/last-release"
VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
CRDS = [f"mcpfault{kind}s.mcpfault.dev" for kind in ["experiment", "schedule", "report"]]
CONTAINERS_OF = {"live": "ephemeralContainers", "resident": "initContainers"}

pytestmark = pytest.mark.quiet


@pytest.fixture(autouse=True)
def can_be_run():
    for is_met, why in [
        (OWN_CLUSTER, "it replaces the cluster's CRDs"),
        ((LAST / "images.done").exists(), "no last release"),
    ]:
        if not is_met:
            assert os.environ.get("CI") != "true", f"the upgrade drill may not be left out of CI: {why}"
            pytest.skip(why)


def helm(*arguments):
    subprocess.run(["helm", "--namespace=upgraded", *arguments], check=True, stdout=subprocess.DEVNULL)


def holds(new, old):
    """Whether `new` has all that `old` has."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def unzipped(text):
    return gzip.decompress(base64.b64decode(text))


def test_what_the_last_release_stored_opens_and_its_sidecars_are_replaced(namespace, server, service, steady, stack):
    kubectl("delete", "crd", *CRDS, "--ignore-not-found")
    stack.callback(kubectl, "delete", "crd", *CRDS, "--ignore-not-found")
    stack.callback(kubectl, "delete", "namespace", "upgraded", "--wait=false")
    stack.callback(helm, "uninstall", "mcpfault", "--ignore-not-found")
    helm("install", "mcpfault", LAST / "charts/mcpfault", "--create-namespace", "--set=image.tag=last", "--wait")
    live, with_resident = copy.deepcopy(server), resident(server)
    live["metadata"]["name"] = live["spec"]["template"]["metadata"]["labels"]["kind"] = "live"
    with_resident["spec"]["template"]["metadata"]["labels"]["kind"] = "resident"
    namespace.until_webhook_injects(with_resident)
    namespace.deploy(live, with_resident, service)

    def sidecars(kind):
        [spec] = [pod["spec"] for pod in namespace.pods(kind, "kind")]
        return sorted(own["image"].split(":")[1] for own in spec[CONTAINERS_OF[kind]])

    def on_pods(kind, name):
        return aimed(experiment(FAULT, name=name), selector={"matchLabels": {"kind": kind}})

    namespace.apply(experiment(FAULT, name="ended"))
    namespace.until_phase("Running", "ended")
    live_url = f"http://{namespace.pods('live', 'kind')[0]['status']['podIP']}:8080"
    agent = Client(live_url)
    assert [answer(agent) for _ in range(5)] == ["staged"] * 5
    ended = namespace.finish("ended")
    stored = namespace.get("mfr", "ended")["spec"]
    schedule = {"schedule": "@yearly", "jobTemplate": {"spec": experiment(FAULT)["spec"]}}
    namespace.apply(
        on_pods("live", "going"), experiment(name="yearly") | {"kind": "McpFaultSchedule", "spec": schedule}
    )
    namespace.until_phase("Running", "going")
    traffic = steady(live_url)
    traffic.until("staged")
    calls_before = namespace.until(lambda status: status["totals"].get("calls"), "going")["totals"]["calls"]
    agent.kept = agent.connect(10)
    assert answer(agent) == "staged" and sidecars("live") == sidecars("resident") == ["last"]

    helm("upgrade", "mcpfault", ROOT / "charts/mcpfault", "--reuse-values", "--set=image.tag=", "--wait")

    # The run is taken over, and its live sidecar is replaced with no call lost.
    wait_for("the live sidecar to be replaced", lambda: sidecars("live") == [VERSION, "last"], pause=0.5)
    # A caller that the old one still relays is named.
    namespace.until(lambda status: status.get("bypassingCallers"), "going")
    assert answer(agent) == "true"
    agent.kept = None
    wait_for("the faults to come back", lambda: answer(agent) == "staged")
    traffic.until("staged", calls=40)
    assert set(traffic.stop()) == {"staged", "true"}
    status = namespace.finish("going")
    assert status["phase"] == "Completed" and "took over" in json.dumps(status)
    assert status["verdict"] == "Inconclusive" and status["totals"]["calls"] > calls_before

    assert namespace.status("ended") == ended and ended["verdict"] == "Failed"
    assert holds(
        json.loads(namespace.mcpfault("report", "ended", "-o", "json")), json.loads(unzipped(stored["report"]))
    )
    assert namespace.mcpfault("report", "ended", "-o", "markdown").startswith("# ended: Failed")
    trace = namespace.mcpfault("trace", "ended", "-o", "jsonl").splitlines()
    assert len(trace) == 5
    assert holds(list(map(json.loads, trace)), list(map(json.loads, unzipped(stored["trace"]).splitlines())))

    # A resident sidecar is named, and goes on relaying until its pod is restarted.
    namespace.apply(on_pods("resident", "refused"))
    [old] = namespace.pods("resident", "kind")
    assert old["metadata"]["name"] in namespace.until_reason("SidecarVersion", "refused")
    assert answer(Client(f"http://{old['status']['podIP']}:17410")) == "true"
    kubectl("-n", namespace.name, "delete", "pod", old["metadata"]["name"])
    namespace.until_phase("Running", "refused")
    assert sidecars("resident") == [VERSION]
    namespace.delete("refused")

    for command in [["rerun", "ended"], ["trigger", "yearly"]]:
        name = namespace.mcpfault(*command).strip()
        assert namespace.until_phase("Running", name)["pods"]["attached"] == 2 and answer(agent) == "staged"
        namespace.delete(name)
    assert sidecars("live") == [VERSION, "last"]
