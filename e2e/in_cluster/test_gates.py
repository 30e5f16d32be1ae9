"""`mcpfault start`, and the recipes in deploy/gates."""

import json
import signal
import subprocess

import celpy
import pytest
import yaml

from harness.experiments import experiment
from harness.kube import demo_manifests
from harness.manual import commands, shell
from harness.programs import BINARIES, ROOT, wait_for
from harness.traffic import FAULT

GATES = ROOT / "deploy/gates"


def recipe(name):
    """The resource for its controller, and the rest."""
    first, *rest = yaml.safe_load_all((GATES / f"{name}.yaml").read_text())
    return first, rest


def run_job(namespace, name, job):
    """Whether it succeeded, and what it printed."""
    namespace.apply({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": job})

    def ended():
        status = namespace.get("job", name)["status"]
        return status if status.get("succeeded") or status.get("failed") else None

    return "succeeded" in wait_for("the Job", ended, 120, 1), namespace.kubectl("logs", f"job/{name}").stdout


def health_in_argo_cd(resource, directory):
    (directory / "resource.json").write_text(json.dumps(resource))
    command = ["argocd", "admin", "settings", "resource-overrides", "health", directory / "resource.json"]
    said = subprocess.check_output([*command, "--argocd-cm-path", GATES / "argo-cd-health.yaml"], text=True)
    return said.split()[1]


def health_in_flux(resource):
    """The names of the expressions that hold."""
    [check] = recipe("flux")[0]["spec"]["healthCheckExprs"]
    assert (check["apiVersion"], check["kind"]) == (resource["apiVersion"], resource["kind"])
    language, fields = celpy.Environment(), {"status": celpy.json_to_cel(resource["status"])}
    return [name for name in ["failed", "current"] if language.program(language.compile(check[name])).evaluate(fields)]


@pytest.mark.parametrize(("policy", "passes"), [("careless", False), ("careful", True)])
def test_each_recipe_stops_the_careless_agent_and_lets_the_careful_one_through(airline, tmp_path, policy, passes):
    airline.deploy(*demo_manifests(f"{policy}-agent"))
    verdict = ": Passed" if passes else "checks failed against careless-agent"
    install, test = commands("docs/guides/ci.md", "### Helm")
    shell(install, tmp_path, HELM_NAMESPACE=airline.name)
    said = shell(f"{test} 2>&1; echo exit $?", tmp_path, HELM_NAMESPACE=airline.name)
    assert said.endswith(f"exit {0 if passes else 1}\n") and verdict in said, said

    hook, rest = recipe("argo-cd")
    assert rest[0]["data"]["experiment.yaml"] == (GATES / "helm/experiment.yaml").read_text()
    airline.apply(*rest)
    succeeded, said = run_job(airline, "hook", hook["spec"])
    assert succeeded == passes and verdict in said, said
    analysis, rest = recipe("argo-rollouts")
    airline.apply(*rest)
    succeeded, said = run_job(airline, "analysis", analysis["spec"]["metrics"][0]["provider"]["job"]["spec"])
    assert succeeded == passes and verdict in said, said

    runs = airline.get("mfe", "-l", "mcpfault.dev/started")["items"]
    assert len(runs) == 3 == len(json.loads(airline.mcpfault("history", "refund-gate", "-o", "json")))
    assert health_in_argo_cd(runs[0], tmp_path) == ("Healthy" if passes else "Degraded")
    assert health_in_flux(runs[0]) == ["current" if passes else "failed"]
    waited = airline.kubectl("wait", "mfe", "--all", "--for=condition=Passed", "--timeout=1s", check=False)
    assert (waited.returncode == 0) == passes


def test_the_careless_agent_is_named_wherever_the_run_is_shown_and_the_careful_one_is_not_blamed(airline, tmp_path):
    airline.deploy(*demo_manifests("careless-agent"), *demo_manifests("careful-agent"))
    arguments = ["start", "-f", GATES / "helm/experiment.yaml", "--out", tmp_path, "-o", "json"]
    report = json.loads(airline.mcpfault(*arguments, status=1))

    name = report["experiment"]
    assert report == json.loads((tmp_path / "report.json").read_text()) and name.startswith("refund-gate-")
    assert airline.status(name)["failingAgents"] == report["failingAgents"] == ["careless-agent"]
    assert {case["agent"] for case in report["checks"][0]["evidence"]} == {"careless-agent"}
    assert {row["name"] for row in report["agents"]} == {"careless-agent", "careful-agent"}
    assert "against careless-agent:" in airline.events(name)["CheckFailed"]
    assert "against careless-agent" in airline.mcpfault("report", name, "-o", "md")
    assert "careless-agent" in airline.mcpfault("report", "--compare", name, tmp_path)


def test_a_run_is_aborted_when_start_is_stopped_or_out_of_time(namespace, server, service, steady, tmp_path, stack):
    namespace.deploy(server, service)
    traffic = steady(namespace.url())
    (file := tmp_path / "experiment.json").write_text(json.dumps(experiment(FAULT)))
    command = [BINARIES / "mcpfault", "start", "-f", file, "-n", namespace.name]
    started = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    stack.callback(started.kill)
    traffic.until("staged")
    [running] = namespace.get("mfe")["items"]
    assert (health_in_argo_cd(running, tmp_path), health_in_flux(running)) == ("Progressing", [])

    started.send_signal(signal.SIGTERM)
    assert "`mcpfault start` was stopped" in started.communicate()[0] and started.returncode == 3
    assert set(traffic.next(10)) == {"true"}
    assert "not ended after 3s" in namespace.mcpfault("start", "-f", file, "--timeout=3s", status=3)
    runs = namespace.get("mfe")["items"]
    assert [(run["status"]["phase"], health_in_flux(run)) for run in runs] == [("Aborted", ["failed"])] * 2
    assert sorted(run["spec"]["startDeadline"] for run in runs) == ["3s", "5m"]


def test_fluxs_role_can_make_and_prune_an_experiment(namespace):
    kustomization, rest = recipe("flux")
    namespace.apply(*rest)
    account = f"--as=system:serviceaccount:{namespace.name}:{kustomization['spec']['serviceAccountName']}"
    namespace.kubectl("apply", "--server-side", account, "-f", str(GATES / "helm/experiment.yaml"))
    namespace.kubectl("delete", account, "mfe", "refund-gate")
    assert namespace.get("mfe")["items"] == []
