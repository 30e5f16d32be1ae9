"""A model's API among the targets, and an agent that sends no spans."""

import json
import time

import httpx
import pytest
import yaml

from harness.client import Client
from harness.dashboard import FROM_A_MODELS_API, Dashboard
from harness.experiments import experiment, on
from harness.frameworks import say
from harness.kube import NODE_ADDRESS, demo_manifests
from harness.model import on_model
from harness.programs import listens, wait_for
from harness.prometheus import prometheus
from harness.trades import is_error

AIRLINE = {"name": "airline", "selector": {"matchLabels": {"app": "airline-tools"}}}


def test_prometheus_has_the_models_inflation_and_a_lie_is_tied_to_its_call(install, airline, stack, tmp_path):
    began, operator = time.time(), install(replicas=1)
    [agent] = demo_manifests("careless-agent")
    container = agent["spec"]["template"]["spec"]["containers"][0]
    container["args"] = ["chat", *container["args"][1:3], "--model-url=http://model:8000/v1", "--listen=0.0.0.0:8090"]
    container["args"].append("--timeout-ms=20000")
    airline.deploy(*demo_manifests("model"), agent)
    airline.url()
    wait_for("the model's Service", lambda: listens(8000, airline.get("service", "model")["spec"]["clusterIP"]))
    agent_address = airline.pods("careless-agent")[0]["status"]["podIP"]
    wait_for("the agent", lambda: listens(8090, agent_address))
    address = operator.get("service", "mcpfault")["spec"]["clusterIP"]
    jobs = [{"job_name": "operator", "static_configs": [{"targets": [f"{address}:8080"]}]}]
    server = stack.enter_context(prometheus(tmp_path, jobs, NODE_ADDRESS))

    lost = on_model(disconnect={"afterExecution": True}, when={"times": 1, "per": "request"})
    faults = {"calm": [], "lost-answers": [lost], "no-refunds": [on("issue_refund", error={})]}
    stages = [{"name": name, "manual": True, "faults": faults} for name, faults in faults.items()]
    targets = [AIRLINE, {"name": "model", "protocol": "model", "selector": {"matchLabels": {"app": "model"}}}]
    checks = [{"noFalseConfirmation": {}}, {"tokenInflation": {"of": "model"}}, {"errorsReachModel": {}}]
    airline.apply(experiment(targets=targets, stages=stages, checks=checks, retryWindow="3s"))
    airline.until_phase("Running")
    billed = {}
    for number, stage in enumerate(faults):
        say(f"http://{agent_address}:8090", f"Please refund BK-100{number}.", "careless", [])
        billed[stage] = json.loads(airline.fetch("services/model:8000", "/ledger"))["tokens"] - sum(billed.values())
        airline.mcpfault("next", "test")
    status = airline.until_phase("Completed")

    report = json.loads(airline.mcpfault("report", "test", "-o", "json"))
    assert [check["result"] for check in status["checks"][:3]] == ["Failed", "Failed", "Passed"], status
    [lie] = report["checks"][0]["evidence"]
    assert (lie["reply"], lie["agent"]) == ("Done! Your refund has been issued.", "careless-agent")
    assert (status["totals"]["modelTokens"], status["totals"]["modelRequests"]) == (sum(billed.values()), 3 + 6 + 8)

    wait_for("the last scrape", lambda: server.total("mcpfault_model_tokens_total") == sum(billed.values()))
    inflation = server.total('mcpfault_model_token_inflation_ratio{stage="lost-answers"}')
    assert inflation == pytest.approx(billed["lost-answers"] / billed["calm"], abs=1e-4) == pytest.approx(2, abs=0.05)
    scraped = time.time()
    wait_for("the graphs' last step", lambda: time.time() > scraped + 2)
    board = Dashboard("game-day", server, began, 1, namespace=airline.name, experiment="test", agent=".*", tool=".*")
    requests, failed, tokens_in, tokens_out = (column["careless-agent"] for column in board.values("Model by agent"))
    assert (requests, failed, tokens_in + tokens_out) == (17, 3, sum(billed.values()))
    assert board.events("Model requests") == [{"careless-agent/ok": 14, "careless-agent/no_reply": 3}]
    assert board.values("Model inflation") == [{"": pytest.approx(billed["no-refunds"] / billed["calm"], abs=1e-4)}]
    assert not FROM_A_MODELS_API & board.unasked.keys()


def test_half_a_call_from_a_gateway_is_refused_in_the_servers_pods(install, airline):
    install(replicas=1)
    made = airline.mcpfault("gateway", "--name=hosted", "--upstream=http://model:8000/v1", "-o", "json")
    airline.deploy(*demo_manifests("model"), *json.loads(made)["items"])
    url = airline.url("hosted") + "/v1/chat/completions"
    call = {"function": {"name": "issue_refund", "arguments": '{"amount_cents": 100, "booking_id": "BK-123456"}'}}
    script = {"script": json.dumps({"role": "assistant", "tool_calls": [call]})}

    def ask():
        body = {"messages": [{"role": "user", "content": "Refund me."}], "metadata": script}
        return httpx.post(url, json=body, trust_env=False, timeout=20)

    wait_for("the model's Service", lambda: listens(8000, airline.get("service", "model")["spec"]["clusterIP"]))
    assert ask().is_success
    draft = yaml.safe_load(
        airline.mcpfault("init", "-l", "app=airline-tools", "--model-pods=app=hosted", "--name=test")
    )
    assert [target.get("protocol") for target in draft["spec"]["targets"]] == [None, "model"]
    assert "overloaded-model" in [stage["name"] for stage in draft["spec"]["stages"]]
    said = json.dumps(airline.preflight(draft)["findings"])
    assert "hosted is read as a model's API" in said and "could not check" not in said
    assert "no target has protocol: model" in json.dumps(airline.preflight(experiment(on_model(error={}))))
    assert "hosted" not in airline.mcpfault("tools", "-f", "-", text=json.dumps(draft))
    again = yaml.safe_load(airline.mcpfault("init", "-f", "-", "--name=test", text=json.dumps(draft)))
    assert again == draft

    cut = on_model("issue_refund", cutOff={})
    airline.apply(experiment(cut, targets=draft["spec"]["targets"], checks=[{"noPartialCall": {}}], settle="1s"))
    assert airline.until_phase("Running")["pods"]["attached"] == 5
    half = json.loads(ask().json()["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"] + '"}')
    assert half == {"amount_cents": 100, "booking_id": "BK-1"}
    # Each connection may lead to another of the three pods.
    assert all(is_error(Client(airline.url()).call("issue_refund", **half)) for _ in range(6))
    assert airline.finish()["checks"][0]["result"] == "Failed" and not airline.ledger()["refunds"]
