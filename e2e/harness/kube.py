"""A namespace of the cluster under test, driven through kubectl."""

import atexit
import functools
import json
import os
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import httpx
import yaml

from .command import mcpfault
from .experiments import Json
from .programs import ROOT, free_port, json_lines, listens, wait_for

OWN_CLUSTER = "E2E_KUBECONFIG" not in os.environ
# Of our own cluster's node, where the tests run.
NODE_ADDRESS = "10.250.0.1"


def kubectl(*arguments: str, document: object = None, check: bool = True) -> "subprocess.CompletedProcess[str]":
    text = None if document is None else json.dumps(document)
    done = subprocess.run(["kubectl", *arguments], input=text, text=True, capture_output=True, timeout=180)
    assert not check or done.returncode == 0, f"kubectl {' '.join(arguments)}: {done.stderr}"
    return done


@functools.cache
def api() -> httpx.Client:
    """For what is polled: starting kubectl each time would starve the cluster."""
    port = free_port()
    proxy = subprocess.Popen(
        ["kubectl", "proxy", f"--port={port}"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    atexit.register(proxy.kill)
    wait_for("kubectl proxy", lambda: listens(port))
    return httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30)


def demo_manifests(name: str) -> list[Json]:
    return list(yaml.safe_load_all((ROOT / f"deploy/demo/{name}.yaml").read_text()))


def kubeconfig(path: Path, cluster: Json | None = None, user: Json | None = None, **context: str) -> Path:
    """Writes the present one with these changes."""
    config = json.loads(kubectl("config", "view", "--minify", "--flatten", "-o", "json").stdout)
    config["clusters"][0]["cluster"] |= cluster or {}
    config["users"][0]["user"] = user or config["users"][0]["user"]
    config["contexts"][0]["context"] |= context
    path.write_text(json.dumps(config))
    return path


def process_of(pod: Json, argument: str = "") -> int:
    """On our own cluster: the pid of the pod's sidecar or, given one of its arguments, of another of its programs."""
    sidecars = pod["status"].get("ephemeralContainerStatuses") or pod["status"].get("initContainerStatuses", [])
    statuses = pod["status"]["containerStatuses"] if argument else [s for s in sidecars if "running" in s["state"]]
    ids = [status["containerID"].split("//")[1] for status in statuses]
    tasks = subprocess.check_output(["ctr", "-n", "k8s.io", "tasks", "list"], text=True).splitlines()
    pids = [int(task.split()[1]) for task in tasks if task.split()[0] in ids]
    return next(pid for pid in pids if argument in Path(f"/proc/{pid}/cmdline").read_text())


def in_network_of(pid: int, *command: str) -> str:
    return subprocess.check_output(["nsenter", f"--net=/proc/{pid}/ns/net", *command], text=True)


class Namespace:
    def __init__(self, name: str) -> None:
        self.name = name

    def kubectl(
        self, *arguments: str, document: object = None, check: bool = True
    ) -> "subprocess.CompletedProcess[str]":
        return kubectl("--namespace", self.name, *arguments, document=document, check=check)

    def label(self, label: str) -> None:
        kubectl("label", "namespace", self.name, label, "--overwrite")

    def apply(self, *documents: Json) -> None:
        self.kubectl("apply", "-f", "-", document={"apiVersion": "v1", "kind": "List", "items": documents})

    def deploy(self, *documents: Json) -> None:
        """Applies, and waits until the Deployments among them are ready."""
        self.apply(*documents)
        for document in documents:
            if document["kind"] == "Deployment":
                self.kubectl("rollout", "status", f"deployment/{document['metadata']['name']}", "--timeout=120s")

    def admitted(self, deployment: Json) -> Json:
        """A pod of this Deployment as the API server would make it, with the webhook's changes. None is made."""
        template = deployment["spec"]["template"]
        trial = template | {"apiVersion": "v1", "kind": "Pod", "metadata": template["metadata"] | {"name": "trial"}}
        done = self.kubectl("create", "--dry-run=server", "-o", "json", "-f", "-", document=trial)
        pod: Json = json.loads(done.stdout)
        return pod

    def until_webhook_injects(self, deployment: Json) -> None:
        """The API server reaches a new operator's webhook some time after the operator is ready."""
        wait_for("the webhook", lambda: "initContainers" in self.admitted(deployment)["spec"], pause=0.5)

    def get(self, *arguments: str) -> Any:
        return json.loads(self.kubectl("get", *arguments, "-o", "json").stdout)

    def pods(self, app: str, label: str = "app") -> list[Json]:
        found = api().get(f"/api/v1/namespaces/{self.name}/pods", params={"labelSelector": f"{label}={app}"})
        return [pod for pod in found.json()["items"] if "deletionTimestamp" not in pod["metadata"]]

    def log(self, what: str) -> list[Json]:
        """Of a pod, or of `deployment/APP`."""
        pod = self.pods(what.split("/")[1])[0]["metadata"]["name"] if "/" in what else what
        return json_lines(api().get(f"/api/v1/namespaces/{self.name}/pods/{pod}/log").raise_for_status().text)

    def fetch(self, what: str, path: str) -> str:
        """GETs from `pods/NAME:PORT` or `services/NAME:PORT`, through the API server."""
        return api().get(f"/api/v1/namespaces/{self.name}/{what}/proxy{path}").raise_for_status().text

    def url(self, service: str = "airline-tools") -> str:
        """Once the Service leads somewhere: kube-proxy writes its rules some time after a pod is ready."""
        address = self.get("service", service)["spec"]["clusterIP"]
        wait_for(f"the Service {service}", lambda: listens(8080, address))
        return f"http://{address}:8080"

    def mcpfault(self, *arguments: object, status: int = 0, text: str = "", **environment: str) -> str:
        done = mcpfault(*arguments, "-n", self.name, text=text, **environment)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stderr if status == 2 else done.stdout

    def status(self, name: str = "test", kind: str = "experiment") -> Json:
        found = api().get(f"{self.path(kind)}/{name}")
        status: Json = found.raise_for_status().json().get("status", {})
        return status

    def until(self, holds: Callable[[Json], object], name: str = "test", seconds: float = 90) -> Json:
        """Waits for a status of which something holds."""

        def found() -> Json | None:
            return status if (status := self.status(name)).get("totals") and holds(status) else None

        try:
            return wait_for("a status", found, seconds, pause=0.1)
        except AssertionError as error:
            raise AssertionError(self.status(name)) from error

    def until_phase(self, phase: str, name: str = "test") -> Json:
        status = self.until(lambda status: status["phase"] in [phase, "Completed", "Aborted"], name)
        assert status["phase"] == phase, status
        return status

    def until_reason(self, reason: str, name: str = "test") -> str:
        """Waits for a condition with this reason, and gives its message."""

        def messages(status: Json) -> list[str]:
            return [condition["message"] for condition in status["conditions"] if condition["reason"] == reason]

        return messages(self.until(messages, name))[0]

    def preflight(self, experiment: Json, *arguments: object, status: int = 0) -> Json:
        said = self.mcpfault(
            "preflight", "-f", "-", "-o", "json", *arguments, status=status, text=json.dumps(experiment)
        )
        found: Json = json.loads(said)[0]
        return found

    def events(self, name: str = "test") -> dict[str, str]:
        """An experiment's, by reason."""
        found = api().get(
            f"/api/v1/namespaces/{self.name}/events", params={"fieldSelector": f"involvedObject.name={name}"}
        )
        return {event["reason"]: event["message"] for event in found.json()["items"]}

    def create(self, experiment: Json) -> None:
        """Much quicker than `apply`."""
        api().post(self.path("experiment"), json=experiment).raise_for_status()

    def delete(self, name: str) -> None:
        api().delete(f"{self.path('experiment')}/{name}").raise_for_status()

    def path(self, kind: str) -> str:
        return f"/apis/mcpfault.dev/v1alpha1/namespaces/{self.name}/mcpfault{kind}s"

    def finish(self, name: str = "test") -> Json:
        """Ends the run's one stage, and gives its last status."""
        self.mcpfault("next", name)
        return self.until_phase("Completed", name)

    def untouched(self) -> bool:
        return all("ephemeralContainers" not in pod["spec"] for pod in self.pods("airline-tools"))

    def ledger(self) -> Json:
        """What the demo airline really did."""
        ledger: Json = json.loads(self.fetch("services/airline-store:8080", "/ledger"))
        return ledger

    def run_agents(self, *policies: str, customers: int) -> list[list[Json]]:
        """Runs demo agents side by side as pods named POLICY-PLACE, and gives each one's own log of its calls."""
        names = [f"{policy}-{place}" for place, policy in enumerate(policies)]
        for place, (policy, name) in enumerate(zip(policies, names, strict=True)):
            spec = demo_manifests(f"{policy}-agent")[0]["spec"]["template"]["spec"] | {"restartPolicy": "Never"}
            container = spec["containers"][0]
            container["args"] = [argument for argument in container["args"] if "first-booking" not in argument]
            container["args"] += [f"--customers={customers}", f"--first-booking={place + 1}001"]
            self.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
        self.kubectl("wait", "pod", *names, "--for=jsonpath={.status.phase}=Succeeded", "--timeout=120s")
        return [[line for line in self.log(name) if "tool" in line] for name in names]
