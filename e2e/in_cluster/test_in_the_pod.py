"""What the sidecar does to a pod's network, and how it lets go. These reach into the node, so they need our cluster."""

import os
import re
import signal
import socket
import ssl
import subprocess
import time
from pathlib import Path

import pytest
import trustme

from harness.client import Client
from harness.experiments import experiment
from harness.kube import OWN_CLUSTER, in_network_of, process_of
from harness.one_pod import start, the_pod
from harness.programs import ROOT, free_port, listens, serving, wait_for
from harness.traffic import FAULT, answer

pytestmark = pytest.mark.skipif(not OWN_CLUSTER, reason="needs the node's processes and pod addresses")


def seconds_until(client, wanted):
    began = time.monotonic()
    wait_for(f"a {wanted} answer", lambda: answer(client) == wanted)
    return time.monotonic() - began


def test_when_the_sidecar_freezes_the_kernel_drops_the_redirect(namespace, server, steady):
    pod, url = start(namespace, server)
    pid, traffic = process_of(pod), steady(url, timeout=1)
    traffic.until("staged")
    os.kill(pid, signal.SIGSTOP)
    try:
        direct_after = traffic.until("true")
        assert "elements" not in in_network_of(pid, "nft", "list", "set", "inet", "mcpfault", "ports")
    finally:
        os.kill(pid, signal.SIGCONT)
    print(f"calls went direct after {direct_after:.1f} s")
    assert direct_after < 5
    traffic.until("staged")


def test_a_killed_sidecar_is_replaced_and_the_gap_rules_out_a_pass(namespace, server, steady):
    pod, url = start(namespace, server)
    traffic = steady(url)
    namespace.until(lambda status: status["checks"][0]["result"] == "Passed")
    os.kill(process_of(pod), signal.SIGKILL)
    killed = time.monotonic()
    wait_for("a second sidecar", lambda: len(the_pod(namespace)[0]["spec"]["ephemeralContainers"]) == 2)
    traffic.until("staged")
    assert set(traffic.since(killed + 5)) <= {"true", "staged"}
    namespace.until(lambda status: "calls may have been missed" in status["checks"][0]["message"])


def test_an_unreachable_sidecar_shows_as_a_condition(namespace, server):
    namespace.deploy(server)
    pod, url = the_pod(namespace)
    rules = "table inet wall { chain input { type filter hook input priority 0; tcp dport 17411 drop; }; }"
    in_network_of(process_of(pod, "server"), "nft", rules)
    namespace.apply(experiment(FAULT))
    assert "let the operator reach its port 17411" in namespace.until_reason("SidecarUnreachable")
    assert answer(Client(url)) == "true"


def test_the_admin_port_takes_only_the_operator_and_the_proxy_port_nobody(namespace, server):
    pod, url = start(namespace, server)
    address = pod["status"]["podIP"]
    for certificate in [None, trustme.CA().issue_cert("mcpfault-operator")]:
        context = ssl.create_default_context()
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if certificate:
            certificate.configure_cert(context)
        with (
            context.wrap_socket(socket.create_connection((address, 17411), 5)) as link,
            pytest.raises(ssl.SSLError, match="ALERT"),
        ):
            link.recv(1)
    assert answer(Client(f"http://{address}:17410")) == "cut"
    assert answer(Client(url)) == "staged"


def test_a_port_forward_is_faulted_and_keeps_its_host(namespace, server):
    # Bound to loopback, the demo server refuses a foreign Host.
    container = server["spec"]["template"]["spec"]["containers"][0]
    container["args"] = ["server", "--listen=127.0.0.1:8080"]
    del container["readinessProbe"]
    pod, _ = start(namespace, server)
    port = free_port()
    with serving(port, "kubectl", "-n", namespace.name, "port-forward", pod["metadata"]["name"], f"{port}:8080") as url:
        assert answer(Client(url)) == "staged"
        assert Client(url).call("search_flights", destination="LIS").status == 200
        assert Client(url, host="elsewhere.example").call("search_flights", destination="LIS").status == 403


def test_probes_are_not_counted_and_a_tcp_probe_fails_while_the_server_is_down(namespace, server):
    pod, url = start(namespace, server, {"httpError": {}})
    address, name = pod["status"]["podIP"], pod["metadata"]["name"]
    assert namespace.fetch(f"pods/{name}:8080", "/healthz") == "ok" and listens(8080, address)
    # After its second death the kubelet waits ten seconds before it starts the server again.
    os.kill(process_of(pod, "server"), signal.SIGKILL)
    wait_for("a restart", lambda: the_pod(namespace)[0]["status"]["containerStatuses"][0]["restartCount"] == 1)
    wait_for("the redirect", lambda: Client(url).call("get_booking", booking_id="BK-1").status == 503)
    os.kill(process_of(the_pod(namespace)[0], "server"), signal.SIGKILL)
    wait_for("refusals", lambda: not any(listens(8080, address) for _ in range(20)), seconds=5)
    wait_for("the count", lambda: namespace.status()["totals"]["calls"] >= 1)
    assert namespace.status()["totals"]["calls"] == namespace.status()["totals"]["faults"] == 1


def test_a_pod_that_replaces_another_is_attached_and_the_old_one_is_not_held_up(namespace, server):
    server["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 600
    pod, _ = start(namespace, server)
    namespace.kubectl("rollout", "restart", "deployment/airline-tools")
    namespace.kubectl("wait", "--for=delete", "pod", pod["metadata"]["name"], "--timeout=60s")
    seconds_until(Client(the_pod(namespace)[1]), "staged")


def test_a_small_pod_estimates_its_tokens(namespace, server):
    server["spec"]["template"]["spec"]["containers"][0]["resources"] = {"limits": {"memory": "64Mi"}}
    _, url = start(namespace, server)
    assert answer(Client(url)) == "staged"
    wait_for("an estimate", lambda: namespace.status()["totals"]["tokensEstimated"])


HAPROXY = """
defaults
  mode http
  timeout connect 5s
  timeout client 1m
  timeout server 1m
listen tls
  bind :8443 ssl crt /etc/tls/both.pem alpn h2,http/1.1
  bind :9443 ssl crt /etc/tls/both.pem ca-file /etc/tls/ca.pem verify required
  server demo 127.0.0.1:8080
"""


def test_tls_passes_through_until_its_files_are_named_or_if_it_is_mutual(namespace, server):
    subprocess.run([ROOT / "e2e/cluster", "image", "lab.local/haproxy:dev", "/usr/sbin/haproxy"], check=True)
    authority, trusting = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trusting)
    authority.issue_cert("client").configure_cert(trusting)
    trusting.check_hostname = False
    both = authority.issue_cert("tools").private_key_and_cert_chain_pem.bytes().decode()
    files = {"both.pem": both, "ca.pem": authority.cert_pem.bytes().decode(), "haproxy.cfg": HAPROXY}
    namespace.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "tls"}, "stringData": files})
    spec = server["spec"]["template"]["spec"]
    spec["volumes"] = [{"name": "tls", "secret": {"secretName": "tls"}}]
    mounts = [{"name": "tls", "mountPath": "/etc/tls"}]
    spec["containers"].append(
        {
            "name": "tls",
            "image": "lab.local/haproxy:dev",
            "args": ["-n", "100", "-f", "/etc/tls/haproxy.cfg"],
            "volumeMounts": mounts,
        }
    )
    tls = {"certFile": "/etc/tls/both.pem", "keyFile": "/etc/tls/both.pem"}

    for target, wanted in [
        ({"port": 8443}, "true"),
        ({"port": 8443, "tls": tls}, "staged"),
        ({"port": 9443, "tls": tls}, "true"),
    ]:
        pod, _ = start(namespace, server, **target)
        client = Client(f"https://{pod['status']['podIP']}:{target['port']}", tls=trusting)
        assert answer(client) == wanted
        assert client.call("search_flights", destination="LIS").result["structuredContent"]["flights"]
        if wanted == "true":
            assert "spec.targets[].tls" in namespace.until_reason("UnreadableTls")
        namespace.kubectl("delete", "mfe", "test")


def test_fifty_experiments_on_one_pod_leave_nothing_behind(namespace, server):
    namespace.deploy(server)
    client, footprints = Client(the_pod(namespace)[1]), []
    for number in range(1, 51):
        namespace.create(experiment(FAULT, name=f"run-{number}"))
        seconds_until(client, "staged")
        namespace.delete(f"run-{number}")
        seconds_until(client, "true")
        if number in [10, 50]:
            pod, _ = the_pod(namespace)
            pid = process_of(pod)
            wait_for("its recorder to end", lambda pid=pid: "recorder" not in thread_names(pid))
            memory = int(re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
            rules = in_network_of(pid, "nft", "list", "ruleset")
            footprints.append((len(pod["spec"]["ephemeralContainers"]), rules, memory))
    print(f"memory after 10 and 50 runs: {footprints[0][2]} and {footprints[1][2]} KiB")
    assert footprints[1][:2] == footprints[0][:2] and footprints[1][0] == 1
    # The allocator's slack. One run's token vocabulary alone would be ten times this.
    assert footprints[1][2] - footprints[0][2] < 3000


def thread_names(pid):
    return subprocess.check_output(["ps", "-T", "-o", "comm=", "-p", str(pid)], text=True)
