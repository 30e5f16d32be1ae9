"""`expireToken`: 401 for a Bearer token until the stage ends, while a new one works."""

import json
import os
import re
import subprocess

import httpx
import pytest

from harness.client import LATEST_WITH_SESSIONS, LEGACY, MODERN, Client
from harness.experiments import experiment, on
from harness.programs import NODE_MODULES, json_lines, wait_for
from harness.reference import CLIENTS, reference_server
from harness.run import remarks
from harness.trades import token

EXPIRE = on("pay", expireToken={})
OLD, NEW = {"authorization": "Bearer old-s3cret"}, {"authorization": "Bearer new-s3cret"}


@pytest.mark.parametrize("revision", [LEGACY, LATEST_WITH_SESSIONS, MODERN])
def test_the_token_is_refused_on_every_request_and_a_new_one_works(rig, revision):
    server, run, client = rig(EXPIRE, revision=revision)
    client.headers |= OLD
    assert client.call("other").result
    heard = len(server.requests)
    refusals = [client.call("pay"), client.call("other"), client.request("tools/list"), client.request("ping")]
    refusals += [client.send({"jsonrpc": "2.0", "method": "notifications/initialized", "params": {}})]
    refusals += [client.send(b"not JSON")]
    for method in ["GET", "DELETE"]:
        with httpx.stream(method, f"{run.url}/mcp", headers=client.headers, trust_env=False) as response:
            assert response.status_code == 401 and "invalid_token" in response.headers["www-authenticate"]
    for refusal in refusals:
        assert refusal.status == 401 and re.match(r'Bearer error="invalid_token"', refusal.headers["www-authenticate"])
    assert len(server.requests) == heard

    client.headers |= NEW
    assert [client.call("pay", n=n).result["structuredContent"]["runs"] for n in range(3)] == [1, 2, 3]
    client.headers |= OLD
    assert client.call("other").status == 401
    run.finish()
    assert not any("s3cret" in path.read_text() for path in run.out.iterdir())


def test_each_callers_token_expires_once_and_sending_a_new_one_is_a_recovery(rig):
    _, run, _ = rig(EXPIRE)
    for person in ["ann", "bob"]:
        statuses = [Client(run.url, **token(person, issued)).call("pay", order_id=person).status for issued in range(3)]
        assert statuses == [401, 200, 200]
    totals = run.finish()["totals"]
    assert (totals["faults"], totals["recovered"], totals["retries"]) == (2, 2, 0)


@pytest.mark.parametrize("sdk", ["python2", "typescript2"])
def test_an_official_client_takes_the_refusal_as_its_cue_to_renew(stack, start, sdk):
    run = start(experiment({"expireToken": {}}), stack.enter_context(reference_server("python")))
    call = {"call": "get-structured-content", "arguments": {"location": "New York"}, "timeout": 20}
    commands = [{"open": f"{run.url}/mcp", "tokens": ["old", "new"]}, call]
    said = subprocess.check_output(
        CLIENTS[sdk],
        input="".join(json.dumps(command) + "\n" for command in commands),
        env=os.environ | {"NODE_PATH": str(NODE_MODULES)},
        text=True,
        timeout=60,
    )
    assert json_lines(said)[-1]["result"]["structuredContent"]["humidity"] == 82
    totals = run.finish()["totals"]
    assert (totals["faults"], totals["recovered"], totals["retries"]) == (1, 1, 0)


def test_the_token_works_again_when_the_stage_ends(rig):
    server, _, client = rig(stages=[{"duration": "2s", "faults": [EXPIRE]}, {"duration": "10m"}])
    client.headers |= OLD
    assert client.call("pay").status == 401
    wait_for("the stage to end", lambda: client.call("pay").status == 200)
    assert server.runs == {"pay": 1}


def test_with_no_bearer_token_it_does_not_fire_and_the_report_says_why(rig):
    _, run, client = rig(EXPIRE)
    assert client.call("pay").status == Client(run.url, authorization="Basic YTpi").call("pay").status == 200
    report = run.finish()
    assert report["totals"]["faults"] == 0 and len(remarks(report)["pay"]) == 1
    assert report["verdict"] == "Inconclusive" and "no bearer token" in report["reasons"][0]
