"""The proxy standing alone, under Pod Security `restricted`."""

import json

import pytest
import trustme

from harness.client import Client
from harness.experiments import experiment, on
from harness.kube import NODE_ADDRESS, OWN_CLUSTER
from harness.manual import shell
from harness.one_pod import aimed
from harness.programs import DEMO, free_port, program, serving, wait_for
from harness.traffic import FAULT, answer
from harness.workloads import toolhive_shaped

pytestmark = pytest.mark.skipif(not OWN_CLUSTER, reason="needs the node's processes and pod addresses")


def deploy(namespace, upstream, *arguments):
    """Gives an experiment that selects the gateway."""
    made = namespace.mcpfault("gateway", "--name=front", f"--upstream={upstream}", "-o", "json", *arguments)
    namespace.deploy(*json.loads(made)["items"])
    return aimed(experiment(FAULT), selector={"matchLabels": {"mcpfault.dev/gateway": "front"}})


def test_a_pod_shaped_like_toolhives_gets_a_verdict_by_the_way_that_preflight_advises(
    restricted, server, service, tmp_path
):
    restricted.deploy(*toolhive_shaped(server, service))
    lost = on("issue_refund", timeout={"afterExecution": True}, when={"times": 1, "per": "request"})
    document = experiment(lost, tools=[{"name": "issue_refund", "writes": True}], checks=[{"noRepeatedSideEffect": {}}])
    [advice] = restricted.preflight(document, status=1)["advice"]
    assert advice["way"] == "gateway"

    assert "would replace it" in restricted.mcpfault("gateway", "--name=airline-tools", "--upstream=http://a", status=2)
    shell(advice["command"], tmp_path)
    restricted.kubectl("rollout", "status", "deployment/server-gateway")
    preflight = restricted.preflight(aimed(document, selector=advice["selector"]))
    assert [pod["sidecar"] for pod in preflight["pods"]] == ["gateway"] * 2
    assert preflight["faults"][0]["tools"] == {"server": ["issue_refund"]}
    restricted.apply(document)
    assert restricted.until_phase("Running")["pods"]["attached"] == 2 and restricted.untouched()

    agent, refund = Client(advice["url"]), {"booking_id": "BK-1", "amount_cents": 100}
    wait_for("the Service", lambda: answer(agent) == "true")
    assert agent.call("issue_refund", timeout=1, **refund).end == "timeout"
    assert agent.call("issue_refund", **refund).end == "whole"
    assert restricted.finish()["verdict"] == "Failed"
    assert len(json.loads(restricted.fetch("services/airline-tools:8080", "/ledger"))["refunds"]["BK-1"]) == 1


def test_its_pods_are_replaced_in_mid_run_with_no_dropped_call(restricted, server, service, steady):
    restricted.deploy(*toolhive_shaped(server, service))
    restricted.apply(deploy(restricted, "http://airline-tools:8080/mcp", "--replicas=1"))
    restricted.until_phase("Running")
    traffic, kept = steady(restricted.url("front")), Client(restricted.url("front"))
    kept.kept, answers = kept.connect(10), []
    [old] = restricted.pods("front")
    restricted.kubectl("rollout", "restart", "deployment/front")

    def is_replaced():
        answers.append(answer(kept))
        return old["metadata"]["name"] not in restricted.kubectl("get", "pods").stdout

    wait_for("the old pod to go", is_replaced, pause=0.5)
    traffic.until("staged")
    assert set(traffic.story() + answers) <= {"true", "staged"}, (traffic.story(), answers)


def test_it_stands_before_an_https_server_outside_the_cluster_once_it_trusts_it(restricted, stack, tmp_path):
    authority, plain, secure = trustme.CA(), free_port(), free_port()
    authority.issue_cert(NODE_ADDRESS).private_key_and_cert_chain_pem.write_to_path(tmp_path / "both.pem")
    (tmp_path / "haproxy.cfg").write_text(
        f"""listen tls
              mode http
              timeout connect 5s
              timeout client 1m
              timeout server 1m
              bind {NODE_ADDRESS}:{secure} ssl crt {tmp_path}/both.pem
              http-request deny unless {{ hdr(host) {NODE_ADDRESS}:{secure} }}
              http-request set-header host localhost
              server demo 127.0.0.1:{plain}
        """.rstrip(" ")
    )
    stack.enter_context(serving(plain, DEMO, "server", f"--listen=127.0.0.1:{plain}"))
    stack.enter_context(
        serving(secure, program("haproxy"), "-n", 100, "-f", tmp_path / "haproxy.cfg", host=NODE_ADDRESS)
    )
    upstream = f"https://{NODE_ADDRESS}:{secure}/mcp?key=not-for-the-cluster"

    document = deploy(restricted, upstream, "--replicas=1")
    assert "gets no answer from its upstream" in json.dumps(restricted.preflight(document, status=1))
    restricted.apply(document)
    assert "cannot reach its upstream: invalid peer certificate" in restricted.until_reason("RedirectFailed")
    restricted.kubectl("create", "configmap", "ca", f"--from-literal=ca.crt={authority.cert_pem.bytes().decode()}")
    deploy(restricted, upstream, "--replicas=1", "--ca-configmap=ca")
    restricted.until_phase("Running")
    agent = Client(f"http://{restricted.pods('front')[0]['status']['podIP']}:17410")
    wait_for("a fault", lambda: answer(agent) == "staged")
    assert agent.call("search_flights", destination="LIS").result["structuredContent"]["flights"]
    assert restricted.finish()["verdict"] == "Passed"
    assert "not-for-the-cluster" not in json.dumps(restricted.get("deployment,pod"))
