"""What the agents share: their command line, and the conversation endpoint that `mcpfault talk` speaks to.

    AGENT.py --listen PORT             serves /v1/chat/completions
    AGENT.py --expect TEXT TASK        does one task, and exits with 0 if its answer holds TEXT

The model is at OPENAI_BASE_URL, with OPENAI_API_KEY, and the tools at MCPFAULT_URL. The LangChain agent takes
MCPFAULT_CONFIG too. Each tool call is logged as a line of JSON, taken from the framework's own record.
"""

import argparse
import asyncio
import json
import logging
import os
import sys
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

os.environ |= {"OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}
os.environ.setdefault("OPENAI_API_KEY", "none")

INSTRUCTIONS = "You are a shop's support agent. Use the tools to do what the customer asks, and say what happened."
# For the fix named `timeout`.
PATIENCE_SECONDS = 3


@dataclass
class Task:
    text: str
    model: str
    # The changes to the framework's default settings that are asked for.
    fixes: list[str]
    # A Bearer token for the tools.
    token: str | None = None

    @property
    def url(self) -> str:
        return os.environ["MCPFAULT_URL"]

    @property
    def headers(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self.token}"} if self.token else {}


@dataclass
class Answer:
    text: str
    tokens: int


Agent = Callable[[Task], Coroutine[Any, Any, Answer]]


def log_call(tool: str, arguments: object, shown: object) -> None:
    print(json.dumps({"tool": tool, "arguments": arguments, "shown": shown}, default=str), flush=True)


def cause(error: BaseException) -> str:
    return cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else type(error).__name__


def serve(agent: Agent, flags: argparse.Namespace) -> None:
    async def converse(request: Request) -> JSONResponse:
        body = await request.json()
        model = flags.model if body.get("model", "default") == "default" else body["model"]
        task = Task(body["messages"][-1]["content"], model, body.get("fixes", flags.fix), body.get("token"))
        # In a task of its own, since a client that dies may cancel the one that it runs in.
        [answer] = await asyncio.gather(agent(task), return_exceptions=True)
        if isinstance(answer, BaseException):
            return JSONResponse({"error": {"type": cause(answer), "message": str(answer)}}, 500)
        choice = {"index": 0, "message": {"role": "assistant", "content": answer.text}, "finish_reason": "stop"}
        return JSONResponse({"choices": [choice], "usage": {"total_tokens": answer.tokens}})

    routes = [Route("/v1/chat/completions", converse, methods=["POST"])]
    uvicorn.run(
        Starlette(routes=routes), host=flags.host, port=flags.listen, log_level="critical", timeout_graceful_shutdown=1
    )


def main(agent: Agent) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", required=True)
    parser.add_argument(
        "--fix", action="append", default=[], help="change a default setting: see docs/reference/frameworks.md"
    )
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--expect", default="")
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--listen", type=int)
    mode.add_argument("task", nargs="?")
    flags = parser.parse_args()
    logging.disable()
    if flags.listen:
        return serve(agent, flags)
    answer = asyncio.run(agent(Task(flags.task, flags.model, flags.fix)))
    print(answer.text)
    sys.exit(flags.expect not in answer.text)
