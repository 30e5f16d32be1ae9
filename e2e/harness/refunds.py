"""Refunds on the demo's airline, sent as a model's retries come: to any replica, and in other words."""

from typing import Any

from .client import LATEST_WITH_SESSIONS, Client, Reply
from .experiments import Json, experiment, on
from .kube import Namespace
from .programs import wait_for
from .trades import token

EACH_REQUEST_ONCE = {"times": 1, "per": "request"}
LOST_REPLY = on("issue_refund", error={"afterExecution": True}, when=EACH_REQUEST_ONCE)
NOTES = ["The flight was cancelled.", "Cancelled flight, second attempt.", "Please pay this back."]


def refund(pod: Json, booking: str, attempt: int, person: str = "ada") -> Reply:
    """On a new session, with a token that has been refreshed."""
    client = Client(f"http://{pod['status']['podIP']}:8080", LATEST_WITH_SESSIONS)
    client.headers |= token(person, attempt)
    arguments = {"booking_id": booking, "amount_cents": 5000, "note": NOTES[attempt]}
    return client.request("tools/call", {"name": "issue_refund", "arguments": arguments})


def paid(airline: Namespace) -> dict[str, int]:
    return {booking: len(refunds) for booking, refunds in airline.ledger()["refunds"].items()}


def until_plan_is(airline: Namespace, pod: Json, active: bool) -> None:
    metrics = f"pods/{pod['metadata']['name']}:17412"
    wait_for("the plan", lambda: f"plan_active {active:d}" in airline.fetch(metrics, "/metrics"))


def start(airline: Namespace, fault: Json = LOST_REPLY, **facts: Any) -> list[Json]:
    """Gives the replicas, once the fault is on."""
    tools = [{"name": "issue_refund", "writes": True} | facts]
    airline.apply(experiment(fault, tools=tools, checks=[{"noRepeatedSideEffect": {}}]))
    airline.until_phase("Running")
    return airline.pods("airline-tools")
