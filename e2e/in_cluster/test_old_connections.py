"""Agents that were running before the experiment: `keep`, `drain`, `reset`, and handing connections back."""

import ctypes
import json
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from harness.client import LATEST_WITH_SESSIONS, Client
from harness.experiments import experiment, on
from harness.kube import OWN_CLUSTER, demo_manifests, in_network_of, process_of
from harness.one_pod import aimed, connections_through, kept_alive, start, the_pod
from harness.programs import NODE, wait_for
from harness.reference import EVERYTHING, sdk_client
from harness.traffic import FAULT, answer
from harness.workloads import node_program

pytestmark = pytest.mark.skipif(not OWN_CLUSTER, reason="needs the node's processes and pod addresses")

ROUNDS, WRITES = 20, 10_000
# The write runs, and its true result gets a mark that shows that it went through the sidecar.
MARK = on("issue_refund", inject={"text": "went through the sidecar"})


def refunds(url):
    """How many the server has paid, by booking."""
    ledger = httpx.get(f"{url}/ledger", trust_env=False).json()
    return {booking: len(paid) for booking, paid in ledger["refunds"].items()}


class Writer(threading.Thread):
    """An SDK client that writes with no rest but a short one now and then, so that requests meet every moment."""

    def __init__(self, obey, url, booking):
        super().__init__(daemon=True)
        self.obey, self.booking, self.stopping = obey, booking, threading.Event()
        self.sent, self.failures, self.last_marked, self.last_plain = 0, [], 0, 0
        assert "result" in obey(open=f"{url}/mcp")
        self.start()

    def run(self):
        rests = random.Random(self.booking)
        while not self.stopping.wait(rests.choice([0] * 9 + [rests.random() / 20])):
            reply = self.obey(
                call="issue_refund", arguments={"booking_id": self.booking, "amount_cents": 1}, timeout=20
            )
            self.sent += 1
            if "error" in reply or reply["result"].get("isError"):
                self.failures.append(reply)
            elif "through the sidecar" in json.dumps(reply):
                self.last_marked = time.monotonic()
            else:
                self.last_plain = time.monotonic()


@pytest.mark.quiet
def test_kept_alive_sdk_clients_are_seen_and_let_go_twenty_times_with_no_call_lost_or_doubled(namespace, server, stack):
    # After a streamed reply, the Python SDK drops its connection.
    server["spec"]["template"]["spec"]["containers"][0]["args"].append("--json")
    namespace.deploy(server)
    pod, url = the_pod(namespace)
    pid = process_of(pod, "server")
    sdks = ["python1", "python2", "typescript1", "typescript2"]
    writers = [Writer(stack.enter_context(sdk_client(sdk)), url, f"BK-{place}") for place, sdk in enumerate(sdks, 1)]
    stack.callback(lambda: [writer.stopping.set() for writer in writers])

    def until_each(what, latest):
        now = time.monotonic()
        wait_for(what, lambda: all(latest(writer) > now or writer.failures for writer in writers), pause=0.01)
        assert not any(writer.failures for writer in writers), [writer.failures for writer in writers]
        return time.monotonic() - now

    seen_after = []
    for number in range(1, ROUNDS + 1):
        until_each("a direct call", lambda writer: writer.last_plain)
        name = f"round-{number}"
        namespace.create(aimed(experiment(MARK, name=name, settle="0s"), existingConnections="drain"))
        seen_after.append(until_each("a call through the sidecar", lambda writer: writer.last_marked))
        # The sidecar's sockets on the server's port are the connections that it has taken over.
        assert in_network_of(pid, "ss", "-tneH", "sport = :8080").count("fwmark") >= len(writers)
        wait_for("this round's writes", lambda n=number: sum(writer.sent for writer in writers) >= WRITES * n / ROUNDS)
        status = namespace.until(lambda status: status["phase"] == "Running", name)
        assert "bypassingCallers" not in status and status["pods"]["cutConnections"] == 0
        namespace.delete(name)
        wait_for("the connections to be handed back", lambda: connections_through(pod) == 0)
    until_each("a direct call", lambda writer: writer.last_plain)
    for writer in writers:
        writer.stopping.set()
        writer.join()

    counts = {writer.booking: writer.sent for writer in writers}
    print(f"{sum(counts.values())} writes, {counts}; seen after {min(seen_after):.2f} to {max(seen_after):.2f} s")
    assert refunds(url) == counts
    assert not any(writer.failures for writer in writers) and max(seen_after) < 5


def test_an_idle_connection_is_moved_with_its_next_call_and_handed_back_with_a_later_one(namespace, server):
    namespace.deploy(server)
    _, url = the_pod(namespace)
    old, large, silent = kept_alive(url), kept_alive(url), kept_alive(url)
    sockets = [client.kept.sock for client in [old, large, silent]]
    pod, _ = start(namespace, server, existingConnections="drain")
    assert answer(old) == answer(silent) == "staged"
    assert large.call("get_booking", booking_id="BK-2", padding="x" * 500_000).text == "staged"
    assert [client.kept.sock for client in [old, large, silent]] == sockets
    assert old.call("search_flights", destination="LIS").status == 200
    status = namespace.finish()
    assert (status["verdict"], status["totals"]["calls"], status["pods"]["cutConnections"]) == ("Passed", 4, 0)

    wait_for("the last response", lambda: old.call("get_booking", booking_id="BK-1").headers.get("connection"))
    wait_for("only the silent ones to be left", lambda: connections_through(pod) == 2)
    assert silent.kept.sock is sockets[2] and [answer(client) for client in [silent, large, old] * 2] == ["true"] * 6
    wait_for("those to go too", lambda: connections_through(pod) == 0)


def test_drain_moves_connections_over_ipv6_and_to_a_low_port_that_listens_for_both(namespace, server):
    container = server["spec"]["template"]["spec"]["containers"][0]
    container |= {"args": ["server", "--listen=[::]:80"], "securityContext": {"runAsUser": 0}}
    container["ports"][0]["containerPort"] = 80
    namespace.deploy(server)
    pod, _ = the_pod(namespace)

    def from_inside():
        """Only this thread joins the pod's network."""
        with open(f"/proc/{process_of(pod, 'server')}/ns/net") as network:
            assert ctypes.CDLL(None).setns(network.fileno(), 0) == 0
        return kept_alive("http://[::1]:80")

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(from_inside).result(), kept_alive(f"http://{pod['status']['podIP']}:80")]
    start(namespace, server, existingConnections="drain")
    assert [answer(client) for client in clients * 2] == ["staged"] * 4


@pytest.fixture
def everything(namespace):
    """The official server, whose slow tool opens its reply at once and then says nothing. Gives the pod's URL."""
    namespace.kubectl("wait", "--for=create", "serviceaccount/default")
    namespace.apply(node_program("everything", [str(NODE), str(EVERYTHING), "streamableHttp"], PORT="8080"))
    namespace.kubectl("wait", "pod/everything", "--for=condition=Ready", "--timeout=120s")
    return the_pod(namespace, "everything")[1]


def test_drain_cuts_no_slow_reply_and_no_stream_before_or_after_the_run(namespace, everything):
    def attached():
        client = Client(everything, LATEST_WITH_SESSIONS)
        client.listen("GET", "/mcp")
        return client

    pod, _ = the_pod(namespace, "everything")
    old, slow = attached(), Client(everything, LATEST_WITH_SESSIONS)
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(slow.call, "trigger-long-running-operation", timeout=60, duration=12, steps=1)
        namespace.apply(aimed(experiment(on("echo", error={}), app="everything"), existingConnections="drain"))
        namespace.until_phase("Running")
        new = attached()
        assert old.call("echo", message="a").result["isError"] and not old.call("get-sum", a=1, b=2).result.get(
            "isError"
        )
        # A connection that only listens hides no call.
        assert namespace.finish()["verdict"] == "Passed"
        assert "completed" in reply.result().text
    wait_for("only the newer stream to be left", lambda: connections_through(pod) == 1)
    for client in [old, new]:
        assert client.heard.empty() or None not in client.heard.queue
        client.call("toggle-simulated-logging")
        wait_for("a log message", lambda client=client: "notifications/message" in str(client.heard.queue))
        client.close()


@pytest.mark.parametrize(
    "spec",
    [{"dryRun": True}, {"traffic": {"from": {"matchLabels": {"app": "another"}}}}, {"blocked": True}],
    ids=["dry run", "another source", "not started"],
)
def test_reset_touches_no_connection_outside_its_scope(namespace, server, spec):
    namespace.deploy(server)
    _, url = the_pod(namespace)
    old, is_blocked = kept_alive(url), "blocked" in spec
    document = aimed(experiment(FAULT, **{} if is_blocked else spec), existingConnections="reset")
    if is_blocked:
        # Its second target is never ready.
        spec = {"containers": [{"name": "a", "image": "absent", "imagePullPolicy": "Never"}]}
        metadata = {"name": "stuck", "labels": {"app": "stuck"}}
        namespace.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        document["spec"]["targets"].append({"selector": {"matchLabels": {"app": "stuck"}}})
    namespace.apply(document)
    namespace.until(lambda status: status["pods"]["attached"] == 1)
    attached = time.monotonic()
    wait_for("longer than a reset waits", lambda: time.monotonic() > attached + 3)
    assert answer(old) == "true" and connections_through(the_pod(namespace)[0]) == 0
    assert namespace.status()["pods"]["cutConnections"] == 0


def test_reset_waits_for_a_call_that_has_no_answer_yet_and_counts_what_it_cuts(namespace, server):
    namespace.deploy(server)
    pod, url = the_pod(namespace)
    idle, waiting, pid = kept_alive(url), kept_alive(url), process_of(pod, "server")
    waiting.kept.sock.settimeout(60)
    # A server that is stopped has had the request, and owes its answer. Its probe must not make it unready meanwhile.
    namespace.apply(aimed(experiment(FAULT, name="warm")))
    namespace.until_phase("Running", "warm")
    namespace.delete("warm")
    os.kill(pid, signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        try:
            refund = pool.submit(waiting.call, "issue_refund", booking_id="BK-1", amount_cents=100)
            namespace.create(aimed(experiment(FAULT), existingConnections="reset"))
            namespace.until(lambda status: status["pods"]["cutConnections"] == 1)
            cut = time.monotonic()
            wait_for("longer than a reset waits", lambda: time.monotonic() > cut + 2.5)
        finally:
            os.kill(pid, signal.SIGCONT)
        assert refund.result().end == "whole"
    assert (answer(idle), answer(waiting)) == ("cut", "staged")
    assert namespace.status()["pods"]["cutConnections"] == 1


def test_a_request_that_waited_for_a_frozen_sidecar_runs_once(namespace, server):
    namespace.deploy(server)
    _, url = the_pod(namespace)
    old = kept_alive(url)
    old.kept.sock.settimeout(60)
    pod, _ = start(namespace, server, existingConnections="drain")
    pid = process_of(pod)
    os.kill(pid, signal.SIGSTOP)
    try:
        # A signal takes a moment to stop every thread.
        threads = Path(f"/proc/{pid}/task")
        wait_for("the freeze", lambda: all("(stopped)" in file.read_text() for file in threads.glob("*/status")))
        assert old.call("issue_refund", booking_id="BK-1", amount_cents=1).status == 200
    finally:
        os.kill(pid, signal.SIGCONT)
    namespace.until(lambda status: status.get("bypassingCallers"))
    assert answer(old) == "true"
    assert refunds(url) == {"BK-1": 1}


def test_a_connection_that_cannot_be_moved_is_left_alone_and_named_once_it_is_used(namespace, server):
    namespace.deploy(server)
    _, url = the_pod(namespace)
    old = kept_alive(url)
    start(namespace, server, existingConnections="drain")
    assert "bypassingCallers" not in namespace.status()
    # Like TLS or HTTP/2, this does not open with a request line.
    old.kept.sock.sendall(b"\r\n")
    assert namespace.until(lambda status: status.get("bypassingCallers"))["bypassingCallers"] == ["10.244.0.1"]
    assert answer(old) == "true"


def test_under_keep_a_workload_that_bypasses_is_named_and_the_run_cannot_pass(namespace, server, service):
    [agent] = demo_manifests("careful-agent")
    request = "GET /healthz HTTP/1.1\\r\\nHost: a\\r\\n\\r\\n"
    script = f"while sleep 1; do while sleep 1; do printf '{request}'; done | nc airline-tools 8080; done"
    agent["spec"]["template"]["spec"]["containers"] = [
        {"name": "a", "image": "lab.local/pause:dev", "command": ["sh", "-c", script]}
    ]
    agent["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = 0
    namespace.deploy(server, service, agent)
    wait_for("its first call", lambda: "200 OK" in namespace.kubectl("logs", "deployment/careful-agent").stdout)
    _, url = start(namespace, server)
    namespace.until(lambda status: status.get("bypassingCallers") == ["careful-agent"])
    cure = namespace.until_reason("BypassingConnections")
    assert cure.startswith("careful-agent bypassed the sidecar") and "existingConnections to drain" in cure

    assert answer(Client(url)) == "staged" and Client(url).call("search_flights", destination="LIS").status == 200
    status = namespace.finish()
    assert (status["verdict"], status["checks"][0]["result"]) == ("Inconclusive", "Passed")
    assert "careful-agent bypassed the sidecar" in namespace.until_reason("Inconclusive")
