"""The fixtures of both cluster suites."""

import contextlib
import secrets
from collections.abc import Callable, Iterator

import pytest

from .experiments import Json
from .kube import Namespace, demo_manifests, kubectl
from .traffic import Traffic

__all__ = ["airline", "bare", "namespace", "restricted", "server", "service", "stack", "steady"]


@pytest.fixture
def stack() -> Iterator[contextlib.ExitStack]:
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def bare() -> Iterator[Namespace]:
    """A new namespace that has not opted in."""
    namespace = Namespace(f"e2e-{secrets.token_hex(4)}")
    kubectl("create", "namespace", namespace.name)
    yield namespace
    kubectl("delete", "namespace", namespace.name, "--wait=false", "--ignore-not-found")


@pytest.fixture
def namespace(bare: Namespace) -> Namespace:
    bare.label("mcpfault.dev/enabled=true")
    return bare


@pytest.fixture
def restricted(namespace: Namespace) -> Namespace:
    namespace.label("pod-security.kubernetes.io/enforce=restricted")
    return namespace


@pytest.fixture
def airline(namespace: Namespace) -> Namespace:
    """The demo's three replicas."""
    namespace.deploy(*demo_manifests("airline"))
    return namespace


@pytest.fixture
def server() -> Json:
    """One replica of the demo server with its own state, to be changed and deployed."""
    deployment = demo_manifests("airline")[0]
    deployment["spec"]["replicas"] = 1
    deployment["spec"]["template"]["spec"]["containers"][0]["args"].pop()
    return deployment


@pytest.fixture
def service() -> Json:
    return demo_manifests("airline")[1]


@pytest.fixture
def steady(stack: contextlib.ExitStack) -> Callable[..., Traffic]:
    """Starts steady traffic to a URL."""

    def start(url: str, timeout: float = 10) -> Traffic:
        traffic = Traffic(url, timeout)
        stack.callback(traffic.stop)
        return traffic

    return start
