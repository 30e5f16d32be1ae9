"""The real API server of the oldest Kubernetes that the chart names, with no node. The operator runs beside it."""

import json
import re
import subprocess

import pytest
import trustme

from harness.experiments import experiment, invalid_experiments
from harness.kube import OWN_CLUSTER, Namespace, kubectl
from harness.programs import BINARIES, ROOT, TOOLS, free_port, serving, wait_for
from harness.traffic import FAULT

pytestmark = pytest.mark.skipif(not OWN_CLUSTER, reason="needs the etcd of our own cluster")


@pytest.fixture
def oldest(stack, tmp_path, monkeypatch):
    """From here on, kubectl, helm and mcpfault speak to it."""
    port, authority = free_port(), trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(both := tmp_path / "both.pem")
    (tmp_path / "tokens").write_text("token,admin,admin,system:masters\n")
    flags = {
        "etcd-servers": "http://127.0.0.1:2379",
        "etcd-prefix": f"/{tmp_path.parent.parent.name}-{port}",
        "bind-address": "127.0.0.1",
        "secure-port": port,
        "tls-cert-file": both,
        "tls-private-key-file": both,
        "token-auth-file": tmp_path / "tokens",
        "service-account-issuer": "https://kubernetes.default.svc",
        "service-account-key-file": both,
        "service-account-signing-key-file": both,
        "service-cluster-ip-range": "10.97.0.0/24",
        "disable-admission-plugins": "ServiceAccount",
    }
    server = TOOLS / "oldest-kubernetes/bin/kube-apiserver"
    stack.enter_context(serving(port, server, *(f"--{name}={value}" for name, value in flags.items())))
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(tmp_path / "ca.pem")}
    config = {
        "clusters": [{"name": "old", "cluster": cluster}],
        "users": [{"name": "old", "user": {"token": "token"}}],
        "contexts": [{"name": "old", "context": {"cluster": "old", "user": "old", "namespace": "mcpfault"}}],
        "current-context": "old",
    }
    (tmp_path / "config").write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    wait_for("the API server", lambda: kubectl("get", "--raw", "/readyz", check=False).returncode == 0, pause=0.5)
    return json.loads(kubectl("get", "--raw", "/version").stdout)


def test_it_takes_the_chart_and_its_rules_hold_and_the_operator_runs_on_it(oldest, stack):
    floor = re.search(r'kubeVersion: ">=1\.(\d+)\.', (ROOT / "charts/mcpfault/Chart.yaml").read_text())[1]
    assert oldest["minor"] == floor
    subprocess.run(["helm", "install", "mcpfault", ROOT / "charts/mcpfault", "--create-namespace"], check=True)
    kubectl("wait", "crd", "--all", "--for=condition=Established")
    shop = Namespace("default")
    shop.label("mcpfault.dev/enabled=true")
    assert shop.kubectl("apply", "--dry-run=server", "-f", str(ROOT / "deploy/examples")).stderr == ""
    for document, path in invalid_experiments():
        done = shop.kubectl("create", "--dry-run=server", "-f", "-", document=document, check=False)
        assert done.returncode != 0 and path in done.stderr, (document, done.stderr)

    port = free_port()
    flags = [
        "--sidecar-image=none",
        "--pod=none",
        f"--listen=127.0.0.1:{port}",
        "--webhook=mcpfault",
        f"--webhook-port={free_port()}",
    ]
    stack.enter_context(serving(port, BINARIES / "mcpfault-operator", *flags))
    document = experiment(FAULT, startDeadline="1s")
    shop.apply(document)
    assert "it missed its startDeadline" in shop.mcpfault("watch", "test")
    document["spec"]["seed"] = 8
    assert (
        "cannot change once the run has ended"
        in shop.kubectl("apply", "-f", "-", document=document, check=False).stderr
    )
    assert shop.get("mfr", "test")["spec"]["final"]
