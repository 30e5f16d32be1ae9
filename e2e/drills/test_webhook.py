"""Pods start whatever has become of the webhook, or of the sidecar's image."""

import json
import os
import signal

from harness.experiments import experiment
from harness.programs import wait_for
from harness.traffic import FAULT
from harness.workloads import resident


def has_sidecar(pod):
    return "initContainers" in pod["spec"]


def test_pods_start_while_the_webhook_is_frozen_or_gone(install, namespace, server):
    # As OpenShift would assign.
    operator = install(replicas=1, webhook={"enabled": True}, podSecurityContext={"runAsUser": 1000680000})
    assert (
        operator.get("endpointslices", "-l", "kubernetes.io/service-name=mcpfault-webhook")["items"][0]["ports"][0][
            "port"
        ]
        == 10250
    )
    namespace.until_webhook_injects(resident(server))

    pid = operator.process(operator.leader())
    os.kill(pid, signal.SIGSTOP)
    try:
        namespace.deploy(server)
    finally:
        os.kill(pid, signal.SIGCONT)
    operator.kubectl("scale", "deployment/mcpfault", "--replicas=0")
    operator.kubectl("wait", "--for=delete", "pod", "--all")
    server["spec"]["replicas"] = 2
    namespace.deploy(server)
    assert [has_sidecar(pod) for pod in namespace.pods("airline-tools")] == [False, False]


def test_an_image_that_cannot_be_pulled_holds_up_one_pod_and_is_named(install, namespace, server):
    operator = install(replicas=1, webhook={"enabled": True}, imagePullSecrets=[{"name": "registry"}])
    arguments = operator.get("deployment", "mcpfault")["spec"]["template"]["spec"]["containers"][0]["args"]
    arguments[:2] = ["--sidecar-image=lab.local/absent:1", "--sidecar-pull-policy=Never"]
    change = [{"op": "replace", "path": "/spec/template/spec/containers/0/args", "value": arguments}]
    operator.kubectl("patch", "deployment", "mcpfault", "--type=json", "-p", json.dumps(change))
    operator.kubectl("rollout", "status", "deployment/mcpfault")
    wait_for("the old pod to go", lambda: len(operator.get("pods")["items"]) == 1, pause=0.5)
    namespace.deploy(server)
    warnings = json.dumps(namespace.preflight(experiment(FAULT)))
    assert "lacks the pull secret registry" in warnings

    namespace.kubectl("delete", "deployment", "airline-tools", "--cascade=foreground")
    namespace.apply(resident(server), experiment(FAULT))
    assert "make sure that the node can get lab.local/absent:1" in namespace.until_reason("SidecarNotStarted")
    assert "its resident sidecar cannot" in json.dumps(namespace.preflight(experiment(FAULT), status=1))
    [stuck] = namespace.pods("airline-tools")
    assert stuck["spec"]["imagePullSecrets"] == [{"name": "registry"}]

    namespace.kubectl("scale", "deployment/airline-tools", "--replicas=2")
    [started] = wait_for(
        "a pod", lambda: [pod for pod in namespace.pods("airline-tools") if pod["status"]["phase"] == "Running"]
    )
    assert "cannot get the sidecar's image" in started["metadata"]["annotations"]["mcpfault.dev/not-injected"]
