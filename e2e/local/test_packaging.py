"""The chart's options, its alerts and the release archive."""

import json
import shutil
import subprocess

import pytest
import yaml

from harness.programs import BINARIES, ROOT, program


def render(*settings):
    command = ["helm", "template", "x", ROOT / "charts/mcpfault", *(f"--set={setting}" for setting in settings)]
    return subprocess.run(command, text=True, capture_output=True)


def test_the_alerts_fire_when_they_should():
    subprocess.run([program("promtool"), "test", "rules", ROOT / "e2e/local/alerts.yaml"], check=True)


def test_monitoring_objects_hold_the_dashboards_and_the_rules():
    options = [
        f"{kind}.{setting}"
        for kind in ["serviceMonitor", "podMonitor", "prometheusRule"]
        for setting in ["enabled=true", "labels.release=p"]
    ]
    documents = [document for document in yaml.safe_load_all(render(*options).stdout) if document]
    boards = [document for document in documents if document["kind"] == "ConfigMap"]
    for board, file in zip(boards, sorted((ROOT / "charts/mcpfault/dashboards").iterdir()), strict=True):
        assert board["metadata"]["labels"]["grafana_dashboard"] == "1"
        assert [json.loads(text) for text in board["data"].values()] == [json.loads(file.read_text())]
    monitors = {document["kind"]: document for document in documents if "coreos" in document["apiVersion"]}
    assert [monitor["metadata"]["labels"]["release"] for monitor in monitors.values()] == ["p"] * 3
    assert monitors["PrometheusRule"]["spec"] == yaml.safe_load((ROOT / "charts/mcpfault/alerts.yaml").read_text())


def test_the_chart_names_no_user_id_and_an_install_for_some_namespaces_has_no_cluster_role():
    assert "runAsUser" not in render().stdout and "aggregate-to-view" in render().stdout
    assert "ClusterRole" not in render("namespaces={a}").stdout
    assert "aggregate-to-edit" in render("namespaces={a}", "rbac.aggregate=true").stdout


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("replica=2", "replica"),
        ("limits.maxDuration=2 hours", "maxDuration"),
        ("prometheus.namespaces={a}", "needs prometheus.url"),
        ("notifications.verdicts={failed}", "verdicts"),
        ("notifications.url=https://chat.example", "url"),
    ],
)
def test_a_bad_value_is_refused_by_name(setting, complaint):
    done = render(setting)
    assert done.returncode != 0 and complaint in done.stderr


def test_the_release_archive_runs_the_demo_outside_the_checkout(tmp_path):
    subprocess.run(["deploy/archive", BINARIES, "trial"], cwd=ROOT, check=True)
    subprocess.run(["tar", "-xzf", shutil.move(ROOT / "dist/trial.tar.gz", tmp_path)], cwd=tmp_path, check=True)
    demo = subprocess.run(
        ["./kubectl-mcpfault", "demo", "-o", "json"], cwd=tmp_path / "trial", env={}, capture_output=True, check=True
    )
    assert {agent: report["verdict"] for agent, report in json.loads(demo.stdout).items()} == {
        "careless": "Failed",
        "careful": "Passed",
    }
