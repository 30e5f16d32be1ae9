"""`preflight` changes nothing, and says what the operator then does."""

import json

import pytest

from harness.command import mcpfault
from harness.experiments import experiment, on
from harness.kube import OWN_CLUSTER, Namespace, api, kubeconfig, kubectl
from harness.one_pod import aimed
from harness.programs import ROOT, wait_for
from harness.traffic import FAULT
from harness.workloads import resident


def said(preflight, level=None):
    return "\n".join(finding["message"] for finding in preflight["findings"] if level in [None, finding["level"]])


def reasons(preflight):
    return [finding["reason"] for finding in preflight["findings"] if finding["level"] == "blocked"]


def test_it_says_what_would_happen_and_what_to_change_and_touches_nothing(namespace, server, service):
    server["spec"]["template"]["spec"]["containers"][0]["resources"] = {"limits": {"memory": "256Mi"}}
    namespace.deploy(server, service)
    [pod] = namespace.pods("airline-tools")
    faults = [{"name": "writes", "match": {"writes": True}, "timeout": {}}, on("get_boking", error={})]
    document = experiment(*faults, tools=[{"name": "cancel_booking", "writes": False}])

    first = namespace.preflight(document)
    assert first["pods"] == [
        {"name": pod["metadata"]["name"], "target": 0, "server": "server", "sidecar": "live", "port": 8080}
    ]
    assert {"issue_refund", "rebook_flight"} <= set(hit := first["faults"][0]["tools"]["server"])
    assert not {"get_booking", "cancel_booking"} & set(hit)
    for warning in ["set it to drain", "no startDeadline", "get_boking in stage faults matches no tool"]:
        assert warning in said(first, "warning")
    assert "with no limit and no safety check" in said(first, "warning")
    assert [(stage["pods"], stage["failsEveryCall"]) for stage in first["stages"]] == [(1, True)]
    assert "will see its pod's own address" in said(first)

    narrowed = experiment(FAULT, startDeadline="5m", traffic={"headers": {"x-tenant": "a"}})
    narrowed = aimed(narrowed, existingConnections="drain")
    if OWN_CLUSTER:
        wait_for(
            "the kubelet's figures",
            lambda: "of its 256Mi to spare now" in said(namespace.preflight(narrowed), "ok"),
            pause=1,
        )
    text = namespace.mcpfault("preflight", "-f", "-", text=json.dumps(narrowed))
    assert "traffic.headers cannot narrow" in text and "startDeadline" not in text and "test could start" in text
    assert namespace.pods("airline-tools") == [pod] and not namespace.get("mfe")["items"]


def test_a_namespace_that_is_not_there_blocks_the_run():
    assert reasons(Namespace("absent").preflight(experiment(FAULT), status=1)) == ["NoNamespace"]


def test_tools_are_listed_in_the_namespace_that_the_file_names(namespace, server):
    namespace.deploy(server)
    document = experiment(FAULT)
    document["metadata"]["namespace"] = namespace.name
    listed = mcpfault("tools", "-f", "-", text=json.dumps(document))
    assert "issue_refund" in listed.stdout, listed.stderr


def spec_of(server):
    return server["spec"]["template"]["spec"]


@pytest.mark.parametrize(
    ("reason", "change"),
    [
        ("NamespaceNotEnabled", lambda namespace, *_: namespace.label("mcpfault.dev/enabled-")),
        ("PodSecurity", lambda namespace, *_: namespace.label("pod-security.kubernetes.io/enforce=baseline")),
        ("AmbiguousPort", lambda _, server, __: spec_of(server)["containers"][0]["ports"].append({"containerPort": 1})),
        (
            "PodTooSmall",
            lambda _, server, __: spec_of(server)["containers"][0].update(resources={"limits": {"memory": "48Mi"}}),
        ),
        ("ServerNotListening", lambda _, __, document: aimed(document, port=9090)),
        ("NoPods", lambda _, __, document: aimed(document, selector={"matchLabels": {"app": "none"}})),
        ("NotAllowed", lambda _, __, document: document["spec"]["stages"][0].update(duration="3h")),
    ],
)
def test_it_exits_with_1_and_the_words_that_the_operator_then_uses(reason, change, namespace, server):
    document = experiment(FAULT)
    change(namespace, server, document)
    namespace.deploy(server)
    preflight = namespace.preflight(document, status=1)
    assert reasons(preflight) == [reason] and namespace.untouched()
    namespace.apply(document)
    assert namespace.until_reason(reason) in said(preflight, "blocked")


def test_it_meets_an_admission_policy_and_advises_a_resident_sidecar_that_then_works(namespace, server, service, stack):
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": namespace.name}}
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["UPDATE"],
        "resources": ["pods/ephemeralcontainers"],
    }
    ours = {"matchLabels": {"kubernetes.io/metadata.name": namespace.name}}
    refusal = {"expression": "false", "message": "no debugging here"}
    policy = {"matchConstraints": {"resourceRules": [rule], "namespaceSelector": ours}, "validations": [refusal]}
    binding = {"policyName": namespace.name, "validationActions": ["Deny"]}
    for name, spec in [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)]:
        kubectl("apply", "-f", "-", document=kind | {"kind": name, "spec": spec})
        stack.callback(kubectl, "delete", name, namespace.name)
    namespace.deploy(server, service)
    # The API server enforces a policy some time after it has stored it.
    [pod] = namespace.pods("airline-tools")
    path = f"/api/v1/namespaces/{namespace.name}/pods/{pod['metadata']['name']}/ephemeralcontainers?dryRun=All"
    merge = {"content-type": "application/merge-patch+json"}
    wait_for("the policy", lambda: refusal["message"] in api().patch(path, json={}, headers=merge).text)

    preflight = namespace.preflight(experiment(FAULT), status=1)
    assert "no debugging here" in said(preflight, "blocked") and preflight["advice"] == [
        {"way": "resident", "target": 0}
    ]
    namespace.deploy(resident(server))
    wait_for("the old pod to go", lambda: len(namespace.pods("airline-tools")) == 1)
    [new] = namespace.pods("airline-tools")
    # The old pod is listed too while it terminates.
    sidecars = {pod["name"]: pod["sidecar"] for pod in namespace.preflight(experiment(FAULT))["pods"]}
    assert sidecars[new["metadata"]["name"]] == "resident"


def test_it_finds_a_policy_that_keeps_the_operator_out_and_a_pod_that_is_busy(namespace, server):
    namespace.deploy(server)
    deny = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "deny"}}
    namespace.apply(deny | {"spec": {"podSelector": {}}})
    assert "NetworkPolicy deny keeps the operator from port 17411" in said(
        namespace.preflight(experiment(FAULT), status=1)
    )
    namespace.kubectl("apply", "-f", str(ROOT / "deploy/network-policy.yaml"))
    namespace.preflight(experiment(FAULT))
    namespace.apply(experiment(FAULT, name="first"))
    namespace.until_phase("Running", "first")
    assert reasons(namespace.preflight(experiment(FAULT), status=1)) == ["PodBusy"]


def test_it_finds_that_strict_mutual_tls_keeps_the_operator_out(namespace, server, stack):
    names = {"kind": "PeerAuthentication", "plural": "peerauthentications"}
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1beta1", "served": True, "storage": True, "schema": schema}
    spec = {"group": "security.istio.io", "scope": "Namespaced", "names": names, "versions": [version]}
    name = "peerauthentications.security.istio.io"
    if kubectl("get", "crd", name, check=False).returncode:
        crd = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": name}}
        kubectl("apply", "-f", "-", document=crd | {"spec": spec})
        stack.callback(kubectl, "delete", "crd", name)
    server["spec"]["template"]["metadata"]["annotations"] = {"ambient.istio.io/redirection": "enabled"}
    namespace.deploy(server)
    assert "behind Istio's ambient mode" in said(namespace.preflight(experiment(FAULT)))
    policy = {"apiVersion": "security.istio.io/v1beta1", "kind": "PeerAuthentication", "metadata": {"name": "default"}}
    namespace.apply(policy | {"spec": {"mtls": {"mode": "STRICT"}}})
    assert "make that port PERMISSIVE" in said(namespace.preflight(experiment(FAULT), status=1), "blocked")


def test_kubernetes_own_roles_let_an_editor_run_an_experiment_and_a_viewer_watch_it(namespace, server, tmp_path):
    def signed_in(role):
        namespace.kubectl("create", "serviceaccount", role)
        namespace.kubectl(
            "create", "rolebinding", role, f"--clusterrole={role}", f"--serviceaccount={namespace.name}:{role}"
        )
        token = namespace.kubectl("create", "token", role).stdout.strip()
        return f"--kubeconfig={kubeconfig(tmp_path / role, user={'token': token})}"

    editor, viewer = signed_in("edit"), signed_in("view")
    namespace.deploy(server)
    document = experiment(FAULT)
    assert reasons(namespace.preflight(document, viewer, status=1)) == ["Forbidden"]
    limited = namespace.preflight(document, editor)
    assert "could not check that one runs" in said(limited, "warning") and limited["faults"][0]["tools"]
    namespace.label("pod-security.kubernetes.io/enforce=baseline")
    assert reasons(namespace.preflight(document, editor, status=1)) == ["PodSecurity"]
    namespace.label("pod-security.kubernetes.io/enforce-")

    namespace.kubectl(editor, "apply", "-f", "-", document=document)
    namespace.until_phase("Running")
    assert "forbidden" in namespace.mcpfault("abort", "test", viewer, status=2)
    namespace.mcpfault("abort", "test", editor)
    assert "test: Inconclusive" in namespace.mcpfault("report", "test", editor)
    assert "forbidden" in namespace.mcpfault("report", "test", viewer, status=2)
    assert "test: Inconclusive" in namespace.mcpfault("watch", "test", viewer)
    assert namespace.kubectl(editor, "auth", "can-i", "patch", "mcpfaultreports", check=False).stdout == "no\n"
