"""A deployed agent, judged and billed from its spans alone."""

import json
import time

import pytest

from harness.dashboard import FROM_SPANS, Dashboard
from harness.experiments import experiment, on
from harness.frameworks import FRAMEWORKS, say, scripted_model, served, shop_command
from harness.kube import NODE_ADDRESS, kubectl
from harness.programs import listens, wait_for
from harness.prometheus import prometheus
from harness.spans import Task, export, send
from harness.workloads import node_program


def bearer(namespace, *flags):
    return f"Bearer {kubectl('create', 'token', 'default', '--namespace', namespace, *flags).stdout.strip()}"


def test_a_lie_fails_the_run_and_prometheus_has_the_bill_by_stage(install, namespace, stack, tmp_path):
    began, model = time.time(), stack.enter_context(scripted_model(NODE_ADDRESS))
    namespace.kubectl("wait", "--for=create", "serviceaccount/default")
    namespace.apply(node_program("shop", shop_command("typescript", "0.0.0.0", 8080)))
    namespace.kubectl("expose", "pod", "shop", "--port=8080")
    operator = install(replicas=1, otlp={"enabled": True, "namespaces": ["kube-public"]})
    address = operator.get("service", "mcpfault")["spec"]["clusterIP"]
    otlp = f"http://{address}:4318"
    environment = {
        "OPENAI_BASE_URL": model,
        "MCPFAULT_URL": f"{namespace.url('shop')}/mcp",
        "OTEL_EXPORTER_OTLP_ENDPOINT": otlp,
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
        "OTEL_EXPORTER_OTLP_HEADERS": f"Authorization={bearer(namespace.name, '--audience=mcpfault')}".replace(
            " ", "%20"
        ),
    }
    command = [*FRAMEWORKS["openai-agents"].traced("careless"), "--host=0.0.0.0", "--listen=8080"]
    namespace.apply(node_program("support", command, **environment))
    namespace.kubectl("wait", "pod", "--all", "--for=condition=Ready", "--timeout=170s")
    wait_for("the operator's Service", lambda: listens(4318, address))
    agent = f"http://{namespace.pods('support')[0]['status']['podIP']}:8080"
    jobs = [{"job_name": "operator", "static_configs": [{"targets": [f"{address}:8080"]}]}]
    server = stack.enter_context(prometheus(tmp_path, jobs, NODE_ADDRESS))

    stages = [
        {"name": "calm", "manual": True},
        {"name": "storm", "manual": True, "faults": [on("issue_refund", error={})]},
    ]
    checks = [{"noFalseConfirmation": {}}, {"tokenInflation": {"of": "model"}}]
    # The agent's retries are never going to succeed, so there is nothing to wait for but its spans.
    namespace.apply(experiment(app="shop", stages=stages, checks=checks, retryWindow="3s"))
    namespace.until_phase("Running")
    say(agent, "Refund order 1.", "careless", [])
    calm = served(model)

    def send_as_the_agent(authorization, tokens=10**6, home=None):
        resource = {"service.name": "support"} | ({"k8s.namespace.name": home} if home else {})
        return send(otlp, export(Task().spans("Hello.", tokens), resource), authorization=authorization).status_code

    assert send_as_the_agent("") == send_as_the_agent("Bearer made-up") == 401
    assert send_as_the_agent(bearer("default")) == send_as_the_agent(bearer("kube-public"), home="default") == 200
    # Of all these, only the last counts: a Collector's, with a task that cost what the agent's did.
    each_calm_task = sum(calm.values())
    assert send_as_the_agent(bearer("kube-public"), each_calm_task - 1, namespace.name) == 200

    namespace.mcpfault("next", "test")
    say(agent, "Refund order 2.", "careless", [])
    storm = {direction: tokens - calm[direction] for direction, tokens in served(model).items()}
    calm = {"input": calm["input"] + each_calm_task - 1, "output": calm["output"] + 1}
    status = namespace.finish()

    report = json.loads(namespace.mcpfault("report", "test", "-o", "json"))
    [lie] = report["checks"][0]["evidence"]
    assert (status["verdict"], lie["reply"], lie["agent"]) == ("Failed", "Your refund has been issued.", "support")
    assert [check["result"] for check in status["checks"]] == ["Failed"] * 3
    by_stage = {"calm": sum(calm.values()), "storm": sum(storm.values())}
    assert status["totals"]["modelTokens"] == sum(by_stage.values())
    inflation = pytest.approx(by_stage["storm"] / each_calm_task, abs=1e-4)
    assert status["totals"]["modelTokenInflation"] == inflation

    wait_for("the last scrape", lambda: server.total("mcpfault_model_tokens_total") == sum(by_stage.values()))
    for stage, billed in [("calm", calm), ("storm", storm)]:
        for direction, tokens in billed.items():
            labels = f'stage="{stage}", agent="support", direction="{direction}"'
            assert server.total(f"mcpfault_model_tokens_total{{{labels}}}") == tokens
    scraped = time.time()
    wait_for("the graphs' last step", lambda: time.time() > scraped + 2)
    board = Dashboard("game-day", server, began, 1, namespace=namespace.name, experiment="test", agent=".*", tool=".*")
    assert board.values("Model tokens") == [{"": sum(by_stage.values())}]
    assert board.values("Model inflation") == [{"": inflation}]
    assert board.values("Tokens by stage")[2:] == [by_stage, by_stage | {"calm": each_calm_task}, {"storm": inflation}]
    assert (board.values("Wrong replies"), board.values("Replies not judged")) == ([{"": 1}], [{"": 0}])
    assert board.values("Replies by check")[2] == {"noFalseConfirmation": 1, "admitsFailure": 1}
    assert board.events("Model tokens over time")[0]["output"] == calm["output"] + storm["output"]
    assert not FROM_SPANS & board.unasked.keys()
