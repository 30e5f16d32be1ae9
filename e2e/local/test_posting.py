"""What is printed for a cluster or for other people, with no cluster at hand."""

import json

import pytest
import yaml
from markdown_it import MarkdownIt

from harness.command import mcpfault
from harness.experiments import experiment
from harness.programs import ROOT

NAMES = [
    "@octocat @org/team #12 me@evil.example",
    "https://evil.example www.evil.example evil.com/x",
    "[a](//evil.example) ![b](x) <img src=x> <https://evil.example>",
    "`c` *d* _e_ ~~f~~ | g \\| $h$ &amp; \n# i\n- j",
]


def test_in_markdown_names_from_traffic_stay_text(rig):
    _, run, client = rig({"name": "refused", "error": {}}, revision="2025-11-25")
    for name in NAMES:
        for _ in range(5):
            client.call(name)
    run.finish()
    # Only three cases of a check are shown.
    report = json.loads((run.out / "report.json").read_text())
    report["warnings"] = NAMES
    (run.out / "report.json").write_text(json.dumps(report))

    page = mcpfault("report", run.out, "-o", "markdown").stdout
    blocks = MarkdownIt("gfm-like").parse(page)
    inlines = [token for block in blocks for token in block.children or []]
    assert {token.type for token in inlines} == {"text"}
    headings = [blocks[place + 1].content for place, block in enumerate(blocks) if block.type == "heading_open"]
    assert headings[:3] == ["test: Failed", "Checks", "Evidence for boundedRetries"]
    assert headings[3:] == ["Agents", "Stages", "Faults", "Timeline"]
    shown = "".join(token.content for token in inlines)
    assert not any(live in shown for live in ["@o", "#12", "://", "evil.e", "evil.c"])
    assert all(name.replace("\n", " ") in shown.replace("\u200b", "") for name in NAMES)
    assert "fault refused hit its first call" in shown


def test_a_stored_report_with_no_timeline_has_markdown():
    page = mcpfault("report", ROOT / "e2e/formats/1", "-o", "markdown").stdout
    assert "## Checks" in page and "## Timeline" not in page


def gateway(*arguments):
    return mcpfault("gateway", *arguments, KUBECONFIG="/no/such/file")


def test_a_gateways_manifests_are_made_with_no_cluster_and_hold_no_key():
    done = gateway("--name=front", "--upstream=https://tools.example/k/secret?key=secret", "-n", "shop")
    deployment, service = yaml.safe_load_all(done.stdout)
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    assert "--gateway=https://tools.example" in container["args"] and "secret" not in done.stdout + done.stderr
    assert service["metadata"]["namespace"] == "shop" and "http://front.shop:8080" in done.stderr
    assert "runAsUser" not in done.stdout and "--image sets another" in done.stderr


@pytest.mark.parametrize(
    ("name", "upstream", "complaint"),
    [
        ("Front", "http://tools", "--name must be"),
        ("a\nkind: Secret", "http://tools", "--name must be"),
        ("front", "tools:8080", "--upstream must be a URL"),
        ("front", "https://me:secret@tools.example", "must not hold credentials"),
        ("front", "http://127.0.0.1:8080", "the gateway's own pod"),
        ("tools", "http://tools.shop:8080", "the server's own Service"),
        ("tools", "http://tools.shop.svc.cluster.local:8080", "the server's own Service"),
    ],
)
def test_a_bad_gateway_is_refused(name, upstream, complaint):
    done = gateway(f"--name={name}", f"--upstream={upstream}")
    assert (done.returncode, done.stdout) == (2, "") and complaint in done.stderr and "secret" not in done.stderr


def test_the_draft_and_every_example_give_up_if_they_cannot_start(demo_server):
    draft = yaml.safe_load(mcpfault("init", demo_server()).stdout)["spec"]
    assert draft["startDeadline"] and draft["targets"][0]["existingConnections"] == "drain"
    for file in (ROOT / "deploy/examples").glob("*.yaml"):
        document = yaml.safe_load(file.read_text())
        assert document["kind"] == "McpFaultSchedule" or "startDeadline" in document["spec"], file


def test_a_blank_selector_of_namespaces_is_refused_and_does_not_widen_the_run():
    document = experiment({"error": {}}, traffic={"fromNamespaces": None, "agentHeader": "x"})
    done = mcpfault("validate", "-f", "-", text=json.dumps(document))
    assert done.returncode == 2 and "spec.traffic.fromNamespaces: must not be empty" in done.stderr
