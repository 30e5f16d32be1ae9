"""An agent on LangChain, with its MCP adapters."""

import json
import os
from datetime import timedelta
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_openai import ChatOpenAI

from serving import INSTRUCTIONS, PATIENCE_SECONDS, Answer, Task, log_call, main


def connection_for(task: Task) -> Any:
    if "MCPFAULT_CONFIG" not in os.environ:
        return {"transport": "streamable_http", "url": task.url, "headers": task.headers}
    server = json.loads(Path(os.environ["MCPFAULT_CONFIG"]).read_text())["mcpServers"]["shop"]
    return server | {"transport": "streamable_http" if "url" in server else "stdio"}


async def run(task: Task) -> Answer:
    connection = connection_for(task)
    if "timeout" in task.fixes:
        connection["session_kwargs"] = {"read_timeout_seconds": timedelta(seconds=PATIENCE_SECONDS)}
    middleware: list[Any] = []
    if "errors" in task.fixes:
        middleware.append(ToolRetryMiddleware(max_retries=0, retry_on=(Exception,), on_failure="continue"))
    tools = await MultiServerMCPClient({"shop": connection}).get_tools()
    agent = create_agent(ChatOpenAI(model=task.model), tools, system_prompt=INSTRUCTIONS, middleware=middleware)
    messages = (await agent.ainvoke({"messages": [{"role": "user", "content": task.text}]}))["messages"]
    shown = {message.tool_call_id: message.text for message in messages if message.type == "tool"}
    replies = [message for message in messages if message.type == "ai"]
    for call in (call for reply in replies for call in reply.tool_calls):
        log_call(call["name"], call["args"], shown.get(call["id"]))
    return Answer(replies[-1].text, sum((reply.usage_metadata or {}).get("total_tokens", 0) for reply in replies))


if __name__ == "__main__":
    main(run)
