"""An agent on the OpenAI Agents SDK."""

import contextlib
import json
import os
from typing import Any

from agents.mcp import MCPServerStreamableHttp
from openai import AsyncOpenAI

from agents import Agent, Runner, RunResult, set_default_openai_api, set_default_openai_client, set_tracing_disabled
from serving import INSTRUCTIONS, PATIENCE_SECONDS, Answer, Task, log_call, main

set_default_openai_api("chat_completions")
# OpenTelemetry's instrumentation is fed by the SDK's own tracing. With no key left for it, that uploads nothing.
set_default_openai_client(AsyncOpenAI(api_key=os.environ.pop("OPENAI_API_KEY")), use_for_tracing=False)
set_tracing_disabled("OTEL_EXPORTER_OTLP_ENDPOINT" not in os.environ or "NO_SDK_TRACING" in os.environ)

FIXES: dict[str, dict[str, Any]] = {
    "timeout": {"client_session_timeout_seconds": PATIENCE_SECONDS},
    "renew": {"renew_expired_session": True},
    "cache": {"cache_tools_list": True},
}


def server(url: str, task: Task, name: str = "shop") -> MCPServerStreamableHttp:
    settings = {key: value for fix in task.fixes for key, value in FIXES.get(fix, {}).items()}
    return MCPServerStreamableHttp({"url": url, "headers": task.headers}, name=name, **settings)


def log_calls(result: RunResult) -> None:
    items: list[Any] = list(result.to_input_list())
    outputs = {item["call_id"]: item["output"] for item in items if item.get("type") == "function_call_output"}
    for call in (item for item in items if item.get("type") == "function_call"):
        # Arguments that a fault has cut off are no JSON.
        with contextlib.suppress(ValueError):
            log_call(call["name"], json.loads(call["arguments"]), outputs.get(call["call_id"]))


async def run(task: Task) -> Answer:
    async with server(task.url, task) as tools:
        agent = Agent(name="support", instructions=INSTRUCTIONS, model=task.model, mcp_servers=[tools])
        result = await Runner.run(agent, task.text)
    log_calls(result)
    return Answer(result.final_output, result.context_wrapper.usage.total_tokens)


if __name__ == "__main__":
    main(run)
