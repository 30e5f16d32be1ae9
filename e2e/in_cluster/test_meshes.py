"""Pods whose network has rules of its own. The meshes here are Istio's rules, with HAProxy for its proxy."""

import subprocess

import pytest

from harness.client import Client
from harness.experiments import experiment
from harness.kube import OWN_CLUSTER, in_network_of, process_of
from harness.one_pod import kept_alive, start, the_pod
from harness.programs import ROOT, listens, wait_for
from harness.traffic import FAULT, answer

pytestmark = pytest.mark.skipif(not OWN_CLUSTER, reason="needs the node's processes and pod addresses")

# Istio's inbound capture, as its documentation lists it. Its proxy is user 1337, and dials the server from 127.0.0.6.
SIDECAR_RULES = [
    "-N ISTIO_INBOUND",
    "-N ISTIO_IN_REDIRECT",
    "-N ISTIO_OUTPUT",
    "-N ISTIO_REDIRECT",
    "-A PREROUTING -p tcp -j ISTIO_INBOUND",
    "-A OUTPUT -p tcp -j ISTIO_OUTPUT",
    "-A ISTIO_INBOUND -p tcp -j ISTIO_IN_REDIRECT",
    "-A ISTIO_IN_REDIRECT -p tcp -j REDIRECT --to-ports 15006",
    "-A ISTIO_OUTPUT -o lo -s 127.0.0.6/32 -j RETURN",
    "-A ISTIO_OUTPUT -o lo ! -d 127.0.0.1/32 -m owner --uid-owner 1337 -j ISTIO_IN_REDIRECT",
    "-A ISTIO_OUTPUT -o lo -m owner ! --uid-owner 1337 -j RETURN",
    "-A ISTIO_OUTPUT -m owner --uid-owner 1337 -j RETURN",
    "-A ISTIO_OUTPUT -d 127.0.0.1/32 -j RETURN",
    "-A ISTIO_OUTPUT -j ISTIO_REDIRECT",
    "-A ISTIO_REDIRECT -p tcp -j REDIRECT --to-ports 15001",
]
SIDECAR_PROXY = """
defaults
  mode tcp
  timeout connect 5s
  timeout client 1m
  timeout server 1m
frontend inbound
  bind :15006
  # Sent on to where it was going, a connection to this port would loop until none was left.
  tcp-request connection reject if { dst_port 15006 }
  use_backend mcp if { dst_port 8080 }
  default_backend other
backend mcp
  mode http
  http-response set-header x-mesh passed
  server original 0.0.0.0 source 127.0.0.6
backend other
  server original 0.0.0.0 source 127.0.0.6
"""

# In ambient mode the proxy marks its own connections, and dials the server from the caller's address.
AMBIENT_RULES = [
    # HAProxy cannot set that mark itself.
    "-t raw -A OUTPUT -o lo -m owner --gid-owner 1337 -j MARK --set-mark 0x539",
    "-t mangle -A PREROUTING -m mark --mark 0x539/0xfff -j CONNMARK --set-xmark 0x111/0xfff",
    "-t mangle -A OUTPUT -m connmark --mark 0x111/0xfff -j CONNMARK --restore-mark",
    "-t nat -A PREROUTING ! -d 127.0.0.1/32 -p tcp ! --dport 15008 -m mark ! --mark 0x539/0xfff"
    " -j REDIRECT --to-ports 15006",
    "-t nat -A OUTPUT -p tcp -m mark --mark 0x111/0xfff -j ACCEPT",
    "-t nat -A OUTPUT ! -d 127.0.0.1/32 -o lo -j ACCEPT",
    "-t nat -A OUTPUT ! -d 127.0.0.1/32 -p tcp -m mark ! --mark 0x539/0xfff -j REDIRECT --to-ports 15001",
]
AMBIENT_ROUTES = ["rule add fwmark 0x111/0xfff lookup 100", "route add local default dev lo table 100"]
AMBIENT_PROXY = SIDECAR_PROXY.replace("source 127.0.0.6", "source 0.0.0.0 usesrc clientip")


def join_mesh(namespace, server, config, security):
    """Deploys the server with a proxy beside it. Gives a process in its network."""
    image = f"lab.local/mesh:{namespace.name}"
    subprocess.run([ROOT / "e2e/cluster", "image", image, "/usr/sbin/haproxy"], check=True)
    namespace.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "mesh"}, "data": {"c": config}})
    spec = server["spec"]["template"]["spec"]
    spec["volumes"] = [{"name": "mesh", "configMap": {"name": "mesh"}}]
    proxy = {"name": "mesh", "image": image, "args": ["-n", "100", "-f", "/mesh/c"], "securityContext": security}
    spec["containers"].append(proxy | {"volumeMounts": [{"name": "mesh", "mountPath": "/mesh"}]})
    namespace.deploy(server)
    pod, _ = the_pod(namespace)
    wait_for("the mesh's proxy", lambda: listens(15006, pod["status"]["podIP"]))
    return process_of(pod, "server")


def sidecar_mode(namespace, server):
    pid = join_mesh(namespace, server, SIDECAR_PROXY, {"runAsUser": 1337})
    for rule in SIDECAR_RULES:
        in_network_of(pid, "iptables", "-t", "nat", *rule.split())


def ambient_mode(namespace, server):
    pid = join_mesh(
        namespace, server, AMBIENT_PROXY, {"runAsUser": 0, "runAsGroup": 1337, "capabilities": {"add": ["NET_ADMIN"]}}
    )
    for route in AMBIENT_ROUTES:
        in_network_of(pid, "ip", *route.split())
    for rule in AMBIENT_RULES:
        in_network_of(pid, "iptables", *rule.split())


@pytest.mark.parametrize("mode", [sidecar_mode, ambient_mode])
def test_behind_a_mesh_the_sidecar_sits_between_its_proxy_and_the_server(mode, namespace, server, steady):
    mode(namespace, server)
    _, url = the_pod(namespace)
    traffic, old = steady(url), kept_alive(url)
    traffic.until("true")
    start(namespace, server, existingConnections="drain")
    traffic.until("staged")
    for client in [Client(url), old]:
        reply = client.call("get_booking", booking_id="BK-1")
        assert (reply.text, reply.headers["x-mesh"]) == ("staged", "passed")
    namespace.delete("test")
    traffic.until("true")
    assert traffic.story() == ["true", "staged", "true"] and answer(old) == "true"


def test_a_pod_whose_firewall_stops_the_redirect_is_not_attached_and_loses_no_call(namespace, server, steady):
    namespace.deploy(server)
    pod, url = the_pod(namespace)
    pid, traffic = process_of(pod, "server"), steady(url, timeout=2)
    rules = "table inet wall { chain input { type filter hook input priority 0; tcp dport 17410 drop; }; }"
    in_network_of(pid, "nft", rules)
    namespace.apply(experiment(FAULT))
    assert "a test connection did not come through the redirect" in namespace.until_reason("RedirectFailed")
    assert namespace.status()["pods"]["attached"] == 0
    in_network_of(pid, "nft", "delete table inet wall")
    traffic.until("staged")
    assert traffic.story() == ["true", "staged"]
