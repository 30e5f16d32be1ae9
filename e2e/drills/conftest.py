"""Each of these tests installs an operator of its own, limited to the test's namespace."""

import json
import subprocess

import pytest

from harness.fixtures import *  # noqa: F403
from harness.kube import OWN_CLUSTER, Namespace, kubectl, process_of
from harness.programs import ROOT, wait_for


class Operator(Namespace):
    def helm(self, *arguments, **values):
        command = ["helm", "--namespace", self.name, *arguments]
        subprocess.run(command, input=json.dumps(values), stdout=subprocess.DEVNULL, text=True, check=True)

    def upgrade(self, **values):
        self.helm(
            "upgrade", "--install", "mcpfault", ROOT / "charts/mcpfault", "--reuse-values", "--values=-", **values
        )
        self.kubectl("rollout", "status", "deployment/mcpfault", "--timeout=120s")
        wait_for("a leader", self.leader)

    def replicas(self):
        return self.pods("mcpfault", "app.kubernetes.io/name")

    def leader(self):
        return next(iter(self.pods("true", "mcpfault.dev/leader")), None)

    def process(self, pod):
        return process_of(pod, "--sidecar-image")


@pytest.fixture
def install(namespace, stack):
    if not OWN_CLUSTER:
        pytest.skip("needs the node's processes and pod addresses")

    def install(secret=None, **values):
        """`secret` is what a Secret named `chat` is to hold."""
        operator = Operator(f"{namespace.name}-operator")
        kubectl("create", "namespace", operator.name)
        operator.label("pod-security.kubernetes.io/enforce=restricted")
        stack.callback(kubectl, "delete", "namespace", operator.name, "--wait=false")
        stack.callback(operator.helm, "uninstall", "mcpfault", "--ignore-not-found")
        stack.callback(
            lambda: print(operator.kubectl("logs", "-l", "app.kubernetes.io/name", "--prefix", check=False).stdout)
        )
        if secret:
            operator.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "chat"}, "stringData": secret})
        operator.upgrade(**{"namespaces": [namespace.name], "crds": {"install": False}} | values)
        return operator

    return install
