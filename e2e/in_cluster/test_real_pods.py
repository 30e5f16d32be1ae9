"""Pods as people have them: in other namespaces, new in mid-run, and with fields that we do not know."""

import json

import pytest

from harness.client import Client
from harness.experiments import experiment, on
from harness.kube import OWN_CLUSTER, Namespace, demo_manifests, kubectl
from harness.one_pod import start
from harness.programs import wait_for
from harness.traffic import answer
from harness.workloads import resident

pytestmark = pytest.mark.skipif(not OWN_CLUSTER, reason="needs the node's processes and pod addresses")


def test_callers_are_taken_in_by_their_namespaces_as_those_are_labelled(namespace, server, service, stack):
    def agents(team):
        home = Namespace(f"{namespace.name}-{team}")
        kubectl("create", "namespace", home.name)
        stack.callback(kubectl, "delete", "namespace", home.name, "--wait=false")
        [agent] = demo_manifests("careful-agent")
        agent["metadata"]["name"] = team
        url = f"--url=http://airline-tools.{namespace.name}:8080/mcp"
        agent["spec"]["template"]["spec"]["containers"][0]["args"] = ["agent", "--policy=careful", url]
        home.deploy(agent)
        return home

    def seen():
        return {row["name"] for row in json.loads(namespace.mcpfault("report", "test", "-o", "json"))["agents"]}

    namespace.deploy(server, service)
    first, second = agents("first"), agents("second")
    first.label(f"calls={namespace.name}")
    traffic = {
        "from": {"matchLabels": {"app": "careful-agent"}},
        "fromNamespaces": {"matchLabels": {"calls": namespace.name}},
    }
    document = experiment(on("get_booking", delay={"duration": "1ms"}), traffic=traffic)
    assert f"{first.name}/first" in json.dumps(namespace.preflight(document))
    namespace.apply(document)
    namespace.until(lambda status: status["totals"]["calls"] > 10)
    assert wait_for("the stored report", seen, pause=0.5) == {"first"}
    second.label(f"calls={namespace.name}")
    wait_for("the second namespace", lambda: seen() == {"first", "second"}, pause=0.5)


@pytest.mark.parametrize("shape", [lambda server: server, resident], ids=["live", "resident"])
def test_a_pod_that_appears_in_mid_run_is_attached_and_keeps_a_field_that_we_do_not_know(shape, namespace, server):
    server["spec"]["template"]["spec"]["hostnameOverride"] = "newer-than-our-types"
    first, _ = start(namespace, shape(server))
    namespace.kubectl("scale", "deployment/airline-tools", "--replicas=2")
    namespace.until(lambda status: status["pods"]["attached"] == 2)
    pods = namespace.pods("airline-tools")
    [new] = [pod for pod in pods if pod["metadata"]["name"] != first["metadata"]["name"]]
    port = 17410 if shape is resident else 8080
    assert answer(Client(f"http://{new['status']['podIP']}:{port}")) == "staged"
    assert [pod["spec"]["hostnameOverride"] for pod in pods] == ["newer-than-our-types"] * 2
    namespace.mcpfault("abort", "test")
    namespace.until_phase("Aborted")
    timeline = json.loads(namespace.mcpfault("report", "test", "-o", "json"))["timeline"]
    assert [event["kind"] for event in timeline if event["kind"] != "firstHit"] == ["pod", "stage", "pod", "abort"]
    assert any(new["metadata"]["name"] in event["message"] for event in timeline)
