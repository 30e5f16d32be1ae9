"""The agents of e2e/agents, their scripted model and their servers."""

import contextlib
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import httpx

from .experiments import Json
from .programs import NODE, NODE_MODULES, ROOT, TOOLS, free_port, serving

AGENTS = ROOT / "e2e/agents"
PYTHON, PYTHON_MCP1 = TOOLS / "python/bin/python", TOOLS / "python-mcp1/bin/python"


@dataclass
class Framework:
    title: str
    python: Path
    file: str
    packages: list[str]
    # What each of its agent's fixes changes.
    fixes: dict[str, str]

    def command(self, policy: str = "echo") -> list[str]:
        return [str(self.python), str(AGENTS / self.file), f"--model=scripted-{policy}"]

    def traced(self, policy: str) -> list[str]:
        """Under OpenTelemetry's own launcher, which turns on each instrumentation that is installed."""
        capture = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=span_only"
        return ["env", capture, str(self.python.with_name("opentelemetry-instrument")), *self.command(policy)]

    def versions(self) -> str:
        return ", ".join(f"`{package}` {version_of(self.python, package)}" for package in self.packages)


def version_of(python: Path, package: str) -> str:
    script = f"from importlib.metadata import version; print(version({package!r}))"
    return subprocess.check_output([python, "-c", script], text=True).strip()


FRAMEWORKS = {
    "openai-agents": Framework(
        "OpenAI Agents SDK",
        PYTHON,
        "openai_agents.py",
        ["openai-agents", "mcp"],
        {
            "timeout": "`client_session_timeout_seconds=3` on the server",
            "renew": "`renew_expired_session=True` on the server",
            "cache": "`cache_tools_list=True` on the server",
        },
    ),
    "langchain": Framework(
        "LangChain",
        PYTHON_MCP1,
        "langchain_agent.py",
        ["langchain", "langchain-mcp-adapters", "mcp"],
        {
            "errors": '`ToolRetryMiddleware(max_retries=0, retry_on=(Exception,), on_failure="continue")`',
            "timeout": '`"session_kwargs": {"read_timeout_seconds": timedelta(seconds=3)}` on the connection',
        },
    ),
    "plan-and-execute": Framework(
        "Plan and execute",
        PYTHON,
        "plan_and_execute.py",
        ["mcp"],
        {
            "errors": "`try` around `call_tool`, showing the model the error",
            "timeout": "`Client(url, read_timeout_seconds=3)`",
            "open": "`Client(url, keep_open_on_network_error=True)`",
        },
    ),
}


def shop_command(sdk: str, host: str, port: int, *sets: str) -> list[str]:
    typescript = ["env", f"--chdir={NODE_MODULES.parent}", NODE, AGENTS / "shop.mjs"]
    return [
        str(part)
        for part in [*(typescript if sdk == "typescript" else [PYTHON, AGENTS / "shop.py"]), host, port, *sets]
    ]


@contextlib.contextmanager
def shop(sdk: str, *sets: str) -> Iterator[str]:
    port = free_port()
    with serving(port, *shop_command(sdk, "127.0.0.1", port, *sets)) as url:
        yield f"{url}/mcp"


@contextlib.contextmanager
def scripted_model(host: str = "127.0.0.1") -> Iterator[str]:
    port = free_port()
    with serving(port, PYTHON, AGENTS / "scripted_model.py", host, port, host=host) as url:
        yield f"{url}/v1"


def served(model: str) -> dict[str, int]:
    """The input and output tokens that the scripted model has billed."""
    tokens: dict[str, int] = httpx.get(f"{model}/served", trust_env=False).json()
    return tokens


def say(url: str, text: str, policy: str, fixes: list[str], timeout: float = 120, token: str | None = None) -> Json:
    messages = [{"role": "user", "content": text}]
    body = {"model": f"scripted-{policy}", "messages": messages, "fixes": fixes, "token": token}
    answer: Json = httpx.post(f"{url}/v1/chat/completions", json=body, timeout=timeout, trust_env=False).json()
    return answer
