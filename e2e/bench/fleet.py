"""The operator, in our own cluster: with real pods, and with simulated ones."""

import contextlib
import ipaddress
import json
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from harness.client import Client
from harness.experiments import Json, experiment, on
from harness.kube import Namespace, api, demo_manifests, kubectl, process_of
from harness.programs import BINARIES, ROOT, wait_for
from harness.traffic import FAULT, answer
from harness.workloads import resident

from .measure import PEER, Table, cpu_seconds, megabytes
from .proxies import CHECKS, configured

SIMULATED = ipaddress.ip_network("10.251.0.0/16")
EXPERIMENTS = "/apis/mcpfault.dev/v1alpha1/namespaces/{}/mcpfaultexperiments"
MERGE = {"content-type": "application/merge-patch+json"}
SECONDS = 20


@contextlib.contextmanager
def installed(name: str) -> Iterator[tuple[Namespace, int]]:
    """A new operator, and a namespace for it to work in. Gives that, and the operator's pid."""
    helm, namespace = ["helm", "--namespace=mcpfault"], Namespace(name)
    values = "--set=replicas=1,limits.maxPods=1000"
    subprocess.check_output(
        [*helm, "install", "mcpfault", ROOT / "charts/mcpfault", "--create-namespace", "--wait", values]
    )
    kubectl("create", "namespace", name)
    try:
        namespace.label("mcpfault.dev/enabled=true")
        [leader] = wait_for("a leader", lambda: Namespace("mcpfault").pods("true", "mcpfault.dev/leader"))
        yield namespace, process_of(leader, "--sidecar-image")
    finally:
        kubectl("delete", "namespace", name)
        subprocess.check_output([*helm, "uninstall", "mcpfault", "--wait"])


def real_pods(count: int) -> list[str]:
    with installed(f"real-{count}") as (namespace, operator):
        server = demo_manifests("airline")[0]
        container = server["spec"]["template"]["spec"]["containers"][0]
        container["args"].pop()
        # So that they all fit on one node.
        server["spec"]["replicas"], container["resources"] = count, {}
        namespace.apply(server)
        namespace.kubectl("rollout", "status", "deployment/airline-tools", "--timeout=170s")
        clients = [Client(f"http://{pod['status']['podIP']}:8080") for pod in namespace.pods("airline-tools")]
        figures = []
        for name in ["first", "second"]:
            time.sleep(5)
            began, spent = time.monotonic(), cpu_seconds(operator)
            namespace.apply(experiment(FAULT, on("issue_refund", timeout={}), name=name))
            wait_for("a fault", lambda: answer(clients[0]) == "staged", 170, pause=0.05)
            figures += [time.monotonic() - began, cpu_seconds(operator) - spent]
            aborted = abort(namespace, name, clients)
        return [f"{count}", *(f"{seconds:.2f} s" for seconds in [*figures[:3], aborted])]


def abort(namespace: Namespace, name: str, clients: list[Client]) -> float:
    """The seconds until the last pod lets go of a call that it holds, which it does as its faults end."""

    def held(client: Client) -> float:
        assert "error" in client.call("issue_refund", timeout=60).messages[0]
        return time.monotonic()

    with ThreadPoolExecutor(len(clients)) as pool:
        calls = [pool.submit(held, client) for client in clients]
        time.sleep(3)
        assert not any(call.done() for call in calls)
        began = time.monotonic()
        namespace.mcpfault("abort", name)
    namespace.until_phase("Aborted", name)
    return max(call.result() for call in calls) - began


def attaching() -> Table:
    head = [
        "Real pods",
        "`kubectl apply` to first fault",
        "The operator's CPU in that",
        "With sidecars already there",
        "`mcpfault abort` to last fault",
    ]
    return [head, *map(real_pods, [1, 10, 100])]


@contextlib.contextmanager
def simulated(namespace: Namespace, apps: list[str]) -> Iterator[Callable[[int], None]]:
    """A pod of each app, which no kubelet runs. Gives the means to set each one's calls a second."""
    pods = f"/api/v1/namespaces/{namespace.name}/pods"

    def create(number: int) -> tuple[str, str]:
        pod, address = resident(demo_manifests("airline")[0])["spec"]["template"], str(SIMULATED[number + 1])
        pod["metadata"]["labels"]["app"], pod["metadata"]["name"] = apps[number], f"pod-{number}"
        pod["spec"]["schedulerName"] = "none"
        made = api().post(pods, json=pod).raise_for_status().json()
        sidecar = {"name": "mcpfault", "state": {"running": {}}, "ready": True, "image": "", "imageID": ""}
        status = {"phase": "Running", "podIP": address, "conditions": [{"type": "Ready", "status": "True"}]}
        patch = json.dumps({"status": status | {"initContainerStatuses": [sidecar]}})
        api().patch(f"{pods}/pod-{number}/status", content=patch, headers=MERGE).raise_for_status()
        return address, made["metadata"]["uid"]

    wait_for("the service account", lambda: namespace.get("serviceaccounts")["items"])
    subprocess.run(["ip", "route", "replace", "local", str(SIMULATED), "dev", "lo"], check=True)
    with ThreadPoolExecutor(4) as pool:
        uids = dict(pool.map(create, range(len(apps))))
    with (
        configured(json.dumps(uids)) as file,
        subprocess.Popen([PEER, "sidecars", file], stdin=subprocess.PIPE, text=True) as peer,
    ):
        yield lambda rate: print(rate, file=peer.stdin, flush=True)
    api().delete(pods, params={"gracePeriodSeconds": 0}, timeout=120).raise_for_status()


def statuses(namespace: Namespace) -> list[Json]:
    return [item.get("status", {}) for item in api().get(EXPERIMENTS.format(namespace.name)).json()["items"]]


def wait_for_start(namespace: Namespace) -> None:
    try:
        wait_for("the start", lambda: all(status.get("phase") == "Running" for status in statuses(namespace)), 120, 1)
    except AssertionError as error:
        error.add_note(json.dumps(statuses(namespace)))
        raise


def status_writes() -> int:
    """As the API server counts them."""
    marks = ["apiserver_request_total{", 'resource="mcpfaultexperiments"', 'subresource="status"']
    lines = api().get("/metrics").text.splitlines()
    return sum(int(line.split()[-1]) for line in lines if all(mark in line for mark in marks))


def simulated_pods(pods: int, experiments: int, calls_per_second: int) -> list[str]:
    apps = [f"app-{number % experiments}" for number in range(pods)]
    with installed(f"simulated-{pods}-{experiments}") as (namespace, operator), simulated(namespace, apps) as set_rate:

        def over(seconds: int) -> tuple[float, float]:
            """The share of a core, and the status writes a second for each experiment."""
            writes, began, spent = status_writes(), time.monotonic(), cpu_seconds(operator)
            time.sleep(seconds)
            spent, writes = cpu_seconds(operator) - spent, status_writes() - writes
            return spent / (lasted := time.monotonic() - began), writes / lasted / experiments

        checks: list[Json] = [{check: {}} for check in CHECKS]
        namespace.apply(*(experiment({"error": {}}, name=app, app=app, checks=checks) for app in set(apps)))
        wait_for_start(namespace)
        time.sleep(5)
        idle = over(20)
        set_rate(calls_per_second // pods)
        time.sleep(3)
        busy = over(SECONDS)
        set_rate(0)
        namespace.mcpfault("abort", "--all")
        wait_for("the end", lambda: all(status["phase"] == "Aborted" for status in statuses(namespace)), 120, 1)
        peak, counted = megabytes(operator, "VmHWM"), sum(status["totals"]["calls"] for status in statuses(namespace))
        reports = [json.loads(namespace.mcpfault("report", app, "-o", "json")) for app in set(apps)]
        assert counted >= calls_per_second * SECONDS and not any(report["lostRecords"] for report in reports), counted
    figures = [f"{idle[0]:.0%}", f"{busy[0]:.0%}", f"{peak:.0f} MB", f"{idle[1]:.2g}", f"{busy[1]:.2g}"]
    return [f"{pods:,}", f"{experiments}", f"{calls_per_second:,}", *figures]


def operator() -> Table:
    head = ["Simulated pods", "Runs", "Calls/s", "Of a core, no calls", "With calls", "Peak memory"]
    sizes = [(10, 1, 5000), (100, 1, 50_000), (100, 50, 5000), (1000, 1, 10_000)]
    table = [[*head, "Status writes/s a run, no calls", "With calls"]]
    for size in sizes:
        table.append(simulated_pods(*size))
        print(*table[-1], sep=" | ", flush=True)
    return table


def images() -> Table:
    """Each holds one program and nothing else."""
    sizes = {name: (BINARIES / f"mcpfault-{name}").stat().st_size for name in ["sidecar", "operator"]}
    return [["Image", "Unpacked"], *([name, f"{size / 1e6:.1f} MB"] for name, size in sizes.items())]
