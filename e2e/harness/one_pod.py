"""Experiments on a server that has one pod, which the tests reach by its address."""

import re
from typing import Any

import httpx

from .client import Client
from .experiments import Json, experiment
from .kube import Namespace
from .traffic import FAULT, answer


def the_pod(namespace: Namespace, app: str = "airline-tools") -> tuple[Json, str]:
    """The pod and its URL."""
    [pod] = namespace.pods(app)
    return pod, f"http://{pod['status']['podIP']}:8080"


def aimed(document: Json, **target: Any) -> Json:
    """Adds to an experiment's one target."""
    document["spec"]["targets"][0] |= target
    return document


def start(namespace: Namespace, server: Json, *faults: Json, **target: Any) -> tuple[Json, str]:
    """Deploys and attaches."""
    namespace.deploy(server)
    namespace.apply(aimed(experiment(*faults or [FAULT]), **target))
    namespace.until_phase("Running")
    return the_pod(namespace)


def kept_alive(url: str) -> Client:
    """A client with one connection, which has carried a call already."""
    client = Client(url)
    client.kept = client.connect(10)
    assert answer(client) == "true"
    return client


def connections_through(pod: Json) -> int:
    """As its sidecar counts them."""
    metrics = httpx.get(f"http://{pod['status']['podIP']}:17412/metrics", trust_env=False).text
    return int(re.findall(r"^mcpfault_sidecar_connections (\d+)", metrics, re.MULTILINE)[0])
