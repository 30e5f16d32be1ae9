"""What a fault gave a client on one pod holds on the others."""

import pytest

from harness.client import Client
from harness.experiments import on
from harness.kube import OWN_CLUSTER
from harness.programs import wait_for
from harness.refunds import start, until_plan_is

pytestmark = pytest.mark.skipif(not OWN_CLUSTER, reason="needs the pods' addresses")


def client_of(pod, **headers):
    return Client(f"http://{pod['status']['podIP']}:8080", **headers)


def test_every_pod_refuses_an_expired_token_and_takes_the_new_one(airline):
    pods = start(airline, on("get_booking", expireToken={}))
    assert client_of(pods[0], authorization="Bearer old").call("get_booking", booking_id="BK-1").status == 401
    for pod in pods:
        old = client_of(pod, authorization="Bearer old")
        wait_for("the pod to hear of it", lambda old=old: old.request("tools/list").status == 401, seconds=10)
        assert client_of(pod, authorization="Bearer new").call("get_booking", booking_id="BK-1").status == 200


def test_our_cursor_works_on_another_pod_after_the_run(airline):
    whole = list(Client(airline.url()).tools())
    pods = start(airline, {"paginate": {"pageSize": 2}})
    page = client_of(pods[0]).request("tools/list").result
    airline.mcpfault("abort", "test")
    until_plan_is(airline, pods[1], active=False)
    listed = page["tools"]
    assert len(listed) == 2
    while "nextCursor" in page:
        page = client_of(pods[1]).request("tools/list", {"cursor": page["nextCursor"]}).result
        listed += page["tools"]
    assert [tool["name"] for tool in listed] == whole
