"""A plan-and-execute loop on the official Python SDK: the model lists the steps, and then takes each with the tools."""

import json
import re
from typing import Any

import mcp
from mcp.client.oauth import BearerAuth
from openai import AsyncOpenAI

from serving import INSTRUCTIONS, PATIENCE_SECONDS, Answer, Task, log_call, main

PLANNER = "Break the customer's request into steps. Answer with only a JSON list of strings."
MAX_STEPS, MAX_TURNS = 8, 8


class Loop:
    def __init__(self, task: Task, model: AsyncOpenAI, client: mcp.Client) -> None:
        self.task, self.model, self.client, self.tokens = task, model, client, 0

    async def ask(self, messages: list[Any], **more: Any) -> Any:
        reply = await self.model.chat.completions.create(model=self.task.model, messages=messages, **more)
        self.tokens += reply.usage.total_tokens if reply.usage else 0
        return reply.choices[0].message

    async def plan(self) -> list[str]:
        reply = await self.ask([{"role": "system", "content": PLANNER}, {"role": "user", "content": self.task.text}])
        steps = re.search(r"\[.*\]", reply.content or "", re.DOTALL)
        return [str(step) for step in json.loads(steps[0])][:MAX_STEPS] if steps else [self.task.text]

    async def execute(self, step: str, done: list[str]) -> str:
        listed = (await self.client.list_tools()).tools
        functions = [
            {"name": tool.name, "description": tool.description, "parameters": tool.input_schema} for tool in listed
        ]
        messages: list[Any] = [
            {"role": "system", "content": f"{INSTRUCTIONS} So far: {' '.join(done)}"},
            {"role": "user", "content": step},
        ]
        for _ in range(MAX_TURNS):
            reply = await self.ask(
                messages, tools=[{"type": "function", "function": function} for function in functions]
            )
            if not reply.tool_calls:
                return str(reply.content)
            messages.append(reply)
            for call in reply.tool_calls:
                shown = await self.call(call.function.name, json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": shown})
        return "I could not finish that step."

    async def call(self, tool: str, arguments: dict[str, Any]) -> str:
        try:
            result = await self.client.call_tool(tool, arguments)
            shown = "\n".join(block.text for block in result.content if block.type == "text")
        except Exception as error:
            if "errors" not in self.task.fixes:
                raise
            shown = f"Error: {error}"
        log_call(tool, arguments, shown)
        return shown


async def run(task: Task) -> Answer:
    patience = PATIENCE_SECONDS if "timeout" in task.fixes else None
    auth = BearerAuth(task.token) if task.token else None
    keep_open = "open" in task.fixes
    tools = mcp.Client(task.url, auth=auth, read_timeout_seconds=patience, keep_open_on_network_error=keep_open)
    async with AsyncOpenAI() as model, tools as client:
        loop, done = Loop(task, model, client), list[str]()
        for step in await loop.plan():
            done.append(await loop.execute(step, done))
    return Answer(" ".join(done), loop.tokens)


if __name__ == "__main__":
    main(run)
