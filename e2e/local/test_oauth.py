"""The official clients sign in through `run`, and get a token for the real server."""

import httpx
import pytest

from harness.authorization import protected
from harness.experiments import experiment, on
from harness.reference import sdk_client

REALMS = {
    "plain": {},
    "issuer names itself": {"sends_its_name": True},
    "no metadata in the challenge": {"challenges": False},
    "2025-03-26": {"is_own_issuer": True, "challenges": False},
}


@pytest.fixture(scope="module", params=["python1", "python2", "typescript1", "typescript2"])
def obey(request):
    with sdk_client(request.param) as obey:
        yield obey


def call(obey):
    return obey(call="get_secret", arguments={}, timeout=20)


@pytest.mark.parametrize("kind", REALMS)
def test_a_client_signs_in_and_its_calls_meet_faults(obey, stack, start, kind):
    realm = stack.enter_context(protected(**REALMS[kind]))
    run = start(experiment(on("get_secret", error={}, when={"times": 1})), realm.url)
    assert "result" in (opened := obey(open=run.url, signIn=True)), opened
    assert call(obey)["result"]["isError"]
    assert call(obey)["result"]["content"][0]["text"] == "for members only"
    assert (set(realm.audiences.values()), realm.calls) == ({realm.url}, 1)
    assert run.finish()["verdict"] == "Passed"
    assert not any(token in run.said + (run.out / "trace.jsonl").read_text() for token in realm.audiences)


def test_a_client_renews_a_token_that_a_fault_has_expired(obey, stack, start):
    realm = stack.enter_context(protected(sends_its_name=True))
    run = start(experiment(on("get_secret", expireToken={})), realm.url)
    assert "result" in obey(open=run.url, signIn=True)
    assert call(obey)["result"]["content"][0]["text"] == "for members only"
    assert (
        len(realm.audiences) > 1
        and set(realm.audiences.values()) == {realm.url}
        and run.finish()["totals"]["faults"] == 1
    )


def test_a_server_that_claims_to_be_another_gets_no_token(obey, stack, start):
    realm = stack.enter_context(protected(claims_to_be="https://bank.example/mcp", challenges=False))
    run = start(experiment(), realm.url)
    assert "bank.example" in obey(open=run.url, signIn=True)["error"] and not realm.audiences
    run.finish()
    assert "metadata is for another resource" in run.said


def test_a_browser_that_comes_back_from_another_issuer_is_not_sent_on(stack, start):
    realm = stack.enter_context(protected(sends_its_name=True, challenges=False))
    browser = stack.enter_context(httpx.Client(trust_env=False))
    origin = start(experiment(), realm.url).url.removesuffix("/mcp")
    endpoint = browser.get(f"{origin}/.well-known/oauth-authorization-server").json()["authorization_endpoint"]
    sent_to = httpx.URL(browser.get(endpoint, params={"redirect_uri": "http://127.0.0.1:1/back"}).headers["location"])
    assert sent_to.params["redirect_uri"] == f"{origin}/back"
    back = browser.get(f"{origin}/back", params={"state": sent_to.params["state"], "code": "c", "iss": "http://other"})
    assert back.status_code == 502 and "another issuer" in back.text
