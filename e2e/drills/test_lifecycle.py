"""Rotation, uninstalling, and the plain manifests."""

import copy
import json

import pytest

from harness.experiments import experiment
from harness.kube import kubectl
from harness.manual import commands, shell
from harness.programs import ROOT, wait_for
from harness.traffic import FAULT
from harness.workloads import resident


def authority(pod):
    return (pod["spec"].get("initContainers") or pod["spec"]["ephemeralContainers"])[0]["env"][0]["value"]


def test_sidecars_survive_a_rotation_and_every_pod_serves_after_an_uninstall(
    install, namespace, server, service, steady
):
    operator = install(webhook={"enabled": True}, networkPolicy={"enabled": True})
    live = copy.deepcopy(server)
    live["metadata"]["name"] = "live"
    namespace.until_webhook_injects(resident(server))
    namespace.deploy(live, server, service)
    namespace.apply(experiment(FAULT))
    namespace.until_phase("Running")
    traffic, before = steady(namespace.url()), {authority(pod) for pod in namespace.pods("airline-tools")}

    # The webhook works throughout, or a pod would have no sidecar to read the authority of.
    operator.kubectl("annotate", "secret", "mcpfault-authority", "mcpfault.dev/rotate=now")
    wait_for("a new authority", lambda: authority(namespace.admitted(server)) not in before, pause=0.5)
    namespace.kubectl("scale", "deployment/airline-tools", "--replicas=2")
    namespace.until(lambda status: status["pods"]["attached"] == 3)
    assert len({authority(pod) for pod in namespace.pods("airline-tools")}) == 2
    # A new leader has to greet each sidecar anew.
    operator.kubectl("delete", "pod", operator.leader()["metadata"]["name"])
    namespace.until(lambda status: status["pods"]["attached"] == 3 and "took over" in json.dumps(status))
    traffic.until("staged", calls=30)

    operator.kubectl("scale", "deployment/mcpfault", "--replicas=0")
    operator.kubectl("wait", "--for=delete", "pod", "--all")
    assert "initContainers" not in namespace.admitted(server)["spec"]
    operator.helm("uninstall", "mcpfault", "--wait")
    namespace.kubectl("scale", "deployment/airline-tools", "--replicas=3")
    namespace.kubectl("rollout", "status", "deployment/airline-tools")
    traffic.until("true", calls=30)
    assert set(traffic.story()) == {"staged", "true"}
    kubectl("delete", "namespace", namespace.name, "--timeout=120s")


@pytest.mark.quiet
@pytest.mark.parametrize("is_by_helm", [True, False], ids=["as written", "plain manifests"])
def test_the_readme_leads_to_a_verdict_and_its_page(stack, tmp_path, is_by_helm):
    install, *rest = commands("README.md", "## In Kubernetes")
    assert install.startswith("helm install") and len(rest) <= 3
    if is_by_helm:
        (tmp_path / "charts").symlink_to(ROOT / "charts")
        shell(install, tmp_path)
        stack.callback(shell, "helm uninstall mcpfault --namespace mcpfault --wait", tmp_path)
    else:
        kubectl("apply", "-f", str(ROOT / "deploy/install.yaml"))
        stack.callback(kubectl, "delete", "--wait=false", "-f", str(ROOT / "deploy/install.yaml"))
        kubectl("-n", "mcpfault", "rollout", "status", "deployment/mcpfault")
    stack.callback(kubectl, "delete", "-f", str(ROOT / "deploy/quickstart.yaml"))
    said = "".join(shell(command, tmp_path) for command in rest)
    assert "stage lost-reply" in said and "lost-refund: Failed" in said
    assert "<h1>Failed</h1>" in (tmp_path / "out/report.html").read_text()
    shell("kubectl mcpfault watch -n mcpfault-demo lost-refund --exit-status; test $? = 1", tmp_path)
