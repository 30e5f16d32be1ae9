"""Bad input is refused with its path, and whatever stops a run shows as a condition that says what to do."""

from harness.experiments import experiment, invalid_experiments
from harness.programs import ROOT


def test_the_api_server_refuses_what_validate_does(bare):
    for document, path in invalid_experiments():
        done = bare.kubectl("apply", "--dry-run=server", "-f", "-", document=document, check=False)
        assert done.returncode != 0 and path in done.stderr, (document, done.stderr)


def test_every_example_is_accepted(bare):
    accepted = bare.kubectl("apply", "--dry-run=server", "-f", str(ROOT / "deploy/examples"))
    assert len(accepted.stdout.splitlines()) == len(list((ROOT / "deploy/examples").glob("*.yaml")))
    assert accepted.stderr == ""


def test_a_typo_that_a_lax_client_lets_through_does_not_widen_a_fault(bare):
    document = experiment({"error": {}, "match": {"tool": ["a"]}})
    done = bare.kubectl("apply", "--validate=false", "-f", "-", document=document, check=False)
    assert done.returncode != 0 and "spec.stages[0].faults[0].match" in done.stderr


def test_nothing_happens_until_the_namespace_opts_in_or_once_it_opts_out(bare, server):
    bare.deploy(server)
    bare.apply(experiment({"error": {}}))
    assert f"kubectl label namespace {bare.name} mcpfault.dev/enabled=true" in bare.until_reason("NamespaceNotEnabled")
    assert bare.status()["phase"] == "Pending" and bare.untouched()
    bare.label("mcpfault.dev/enabled=true")
    bare.until_phase("Running")
    bare.label("mcpfault.dev/enabled-")
    assert bare.until_phase("Aborted")["verdict"] == "Inconclusive"


def test_an_ambiguous_port_is_settled_by_an_edit_and_a_running_spec_takes_none_but_of_faults(namespace, server):
    server["spec"]["template"]["spec"]["containers"][0]["ports"].append({"containerPort": 9090})
    namespace.deploy(server)
    document = experiment({"error": {}})
    namespace.apply(document)
    assert "declares ports 8080 and 9090: set spec.targets[0].port" in namespace.until_reason("AmbiguousPort")
    assert namespace.untouched()
    document["spec"]["targets"][0]["port"] = 9090
    namespace.apply(document)
    assert "listens on port 9090" in namespace.until_reason("ServerNotListening")
    document["spec"]["targets"][0]["port"] = "mcp"
    namespace.apply(document)
    assert {condition["observedGeneration"] for condition in namespace.until_phase("Running")["conditions"]} == {3}
    for field, value in [
        ("seed", 8),
        ("guard", False),
        ("targets", experiment()["spec"]["targets"]),
        ("stages", [{"duration": "1s"}]),
    ]:
        edited = document | {"spec": document["spec"] | {field: value}}
        refusal = namespace.kubectl("apply", "-f", "-", document=edited, check=False).stderr
        assert f"spec.{field}: Invalid value" in refusal and "cannot change once" in refusal, refusal


def test_a_pod_security_refusal_names_the_label(namespace, server):
    namespace.label("pod-security.kubernetes.io/enforce=baseline")
    server["spec"]["template"]["spec"]["securityContext"] = {"runAsNonRoot": True}
    namespace.deploy(server)
    namespace.apply(experiment({"error": {}}))
    assert "pod-security.kubernetes.io/enforce=privileged" in namespace.until_reason("PodSecurity")
    namespace.label("pod-security.kubernetes.io/enforce=privileged")
    namespace.until_phase("Running")


def test_a_host_network_pod_is_left_alone(namespace, server):
    server["spec"]["template"]["spec"]["hostNetwork"] = True
    namespace.deploy(server)
    namespace.apply(experiment({"error": {}}))
    assert "uses the node's network" in namespace.until_reason("HostNetwork")
    assert namespace.untouched()


def test_a_selector_that_matches_nothing_is_inconclusive(namespace):
    namespace.apply(experiment({"error": {}}, app="nothing"))
    assert "matches no pod" in namespace.until_reason("Inconclusive")
    assert namespace.status()["verdict"] == "Inconclusive"


def test_a_second_experiment_waits_and_then_uses_the_same_sidecar(namespace, server):
    namespace.deploy(server)
    namespace.apply(experiment({"error": {}}, name="first"))
    namespace.until_phase("Running", "first")
    namespace.apply(experiment(stages=[{"duration": "1s", "faults": [{"error": {}}]}]))
    assert "is serving experiment first" in namespace.until_reason("PodBusy")
    namespace.kubectl("delete", "mfe", "first")
    assert "never fired: no call reached the proxy" in namespace.until_reason("Inconclusive")
    assert len(namespace.pods("airline-tools")[0]["spec"]["ephemeralContainers"]) == 1
