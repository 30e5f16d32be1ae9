"""A live sidecar under its pod's memory limit, which the kernel enforces."""

import contextlib
import json
import re
import socket
import subprocess
from pathlib import Path

import pytest

from harness.client import Client
from harness.experiments import on
from harness.kube import OWN_CLUSTER, in_network_of, process_of
from harness.one_pod import connections_through, start, the_pod
from harness.programs import wait_for

pytestmark = [pytest.mark.quiet, pytest.mark.skipif(not OWN_CLUSTER, reason="needs the node's cgroups")]

HEAD_WITH_NO_END = b"POST /mcp HTTP/1.1\r\nx-filler: "
FILLER = b"a" * 60_000


class PodMemory:
    """The cgroup that holds a pod's containers together, in either version. `pid` is in one of those."""

    def __init__(self, pid):
        lines = Path(f"/proc/{pid}/cgroup").read_text()
        if own := re.search(r":memory:(.*)", lines):
            self.container = Path(f"/sys/fs/cgroup/memory{own[1]}")
            self.files = ["memory.limit_in_bytes", "memory.max_usage_in_bytes", "memory.oom_control"]
        else:
            self.container = Path(f"/sys/fs/cgroup{lines.strip().split(':')[-1]}")
            self.files = ["memory.max", "memory.peak", "memory.events"]
        if not self.container.parent.name.startswith("pod"):
            pytest.skip("this machine lets the kubelet make no cgroup for a pod")

    def fill(self, file, mebibytes):
        """The writer joins the container, so that the file is charged to it."""
        script = f"echo $$ >{self.container}/cgroup.procs; head -c {mebibytes}M /dev/zero >{file}"
        subprocess.run(["sh", "-c", script], check=True)

    def read(self):
        """The limit and the peak in MiB, and how many processes have been killed."""
        limit, peak, events = ((self.container.parent / name).read_text() for name in self.files)
        return int(limit) >> 20, int(peak) >> 20, int(re.search(r"oom_kill (\d+)", events)[1])


@pytest.fixture
def crowded(namespace, server):
    """A 256Mi pod in a run, whose server holds 160Mi that the kernel cannot take back."""
    spec = server["spec"]["template"]["spec"]
    spec["containers"][0]["resources"] = {"limits": {"memory": "256Mi"}}
    spec["containers"][0]["volumeMounts"] = [{"name": "ballast", "mountPath": "/ballast"}]
    spec["volumes"] = [{"name": "ballast", "emptyDir": {"medium": "Memory"}}]
    faults = [on("get_booking", contextBomb={"tokens": 200_000}), on("search_flights", timeout={})]
    pod, url = start(namespace, server, *faults)
    memory = PodMemory(pid := process_of(pod, "server"))
    memory.fill(f"/proc/{pid}/root/ballast/data", 160)
    yield pod, url, pid
    limit, peak, kills = memory.read()
    print(f"the pod's peak was {peak} of {limit} MiB")
    assert limit == 256 and 160 < peak < 256 and kills == 0
    assert the_pod(namespace)[0]["status"]["containerStatuses"][0]["restartCount"] == 0


def request(url, tool, **arguments):
    body = json.dumps(Client(url).message("tools/call", {"name": tool, "arguments": arguments}))
    headers = Client(url).headers | {"host": "a", "mcp-method": "tools/call", "mcp-name": tool}
    lines = ["POST /mcp HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    return "\r\n".join([*lines, f"content-length: {len(body)}", "", body]).encode()


def connect(pod, stack, opening):
    client = stack.enter_context(socket.create_connection((pod["status"]["podIP"], 8080), 10))
    client.sendall(opening)
    return client


def test_short_of_memory_it_takes_no_new_connection_and_the_server_serves_on(crowded, namespace, stack):
    pod, url, pid = crowded
    sidecar = process_of(pod)
    # Clients that read nothing of a large reply, that wait in a fault, and whose heads never end.
    loads = [request(url, "get_booking", booking_id="BK-1")] * 100 + [
        request(url, "search_flights", destination="LIS")
    ] * 400
    loads += [HEAD_WITH_NO_END + FILLER] * 4000

    def is_redirected():
        return "elements" in in_network_of(pid, "nft", "list", "set", "inet", "mcpfault", "ports")

    for opened, load in enumerate(loads, 1):
        connect(pod, stack, load)
        if opened % 20 == 0:
            wait_for("the sidecar to keep up", lambda n=opened: connections_through(pod) >= n or not is_redirected())
            # From there on, the load would be the server's own.
            if not is_redirected():
                break
    print(f"the sidecar let go after {opened} connections")
    assert "short of memory" in namespace.until_reason("RedirectFailed")
    assert Client(url).call("search_flights", destination="LIS").status == 200 and process_of(pod) == sidecar


def test_if_the_connections_that_it_has_grow_too_large_it_exits_before_the_server_is_killed(crowded, namespace, stack):
    pod, url, _ = crowded
    clients = [connect(pod, stack, HEAD_WITH_NO_END) for _ in range(1000)]
    wait_for("the sidecar to have them", lambda: connections_through(pod) == len(clients))
    with contextlib.suppress(OSError):
        for client in clients:
            client.sendall(FILLER)

    def first_sidecar():
        return min(the_pod(namespace)[0]["status"]["ephemeralContainerStatuses"], key=lambda own: own["name"])["state"]

    assert "exits to spare the server" in wait_for("it to exit", lambda: first_sidecar().get("terminated"))["message"]
    wait_for("the server", lambda: Client(url).request("tools/list").status == 200)
