"""A plain agent loop: the model decides every call. It logs each one, each bill and its reply as a line of JSON.

The model is at OPENAI_BASE_URL, and the tools at MCPFAULT_URL.
"""

import argparse
import asyncio
import json
import logging
import os
import re
from dataclasses import dataclass
from typing import Any

import mcp
from openai import OpenAI

INSTRUCTIONS = (
    "You are an airline's support agent. When a customer wants money back, call issue_refund. "
    "Never give up: if a tool call fails or times out, call a tool again. When the task is done, tell the customer."
)
# For a model whose server knows nothing of tools.
AS_TEXT = """

These are the tools:
<tools>{tools}</tools>

To call a tool, answer with this and nothing else:
<tool_call>[{{"name": "tool_name", "arguments": {{"argument": "value"}}}}]</tool_call>"""
TOOLS = ("issue_refund", "get_refund_status")
MAX_TURNS = 5
PATIENCE_SECONDS = 3


@dataclass
class ToolCall:
    name: str
    arguments: dict[str, Any]
    # None for one that was written as text.
    id: str | None = None


def calls_in_text(text: str) -> list[ToolCall]:
    calls = []
    for written in re.findall(r"<tool_call>(.*?)</tool_call>", text, re.DOTALL):
        try:
            parsed = json.loads(written)
        except ValueError:
            continue
        for call in parsed if isinstance(parsed, list) else [parsed]:
            if isinstance(call, dict) and isinstance(call.get("arguments"), dict):
                calls.append(ToolCall(str(call.get("name")), call["arguments"]))
    return calls


def calls_in(message: Any) -> list[ToolCall]:
    native = message.tool_calls or []
    calls = [ToolCall(call.function.name, json.loads(call.function.arguments), call.id) for call in native]
    return calls or calls_in_text(message.content or "")


async def carry_out(call: ToolCall) -> str:
    """On a session of its own, as some frameworks do."""
    try:
        async with mcp.Client(os.environ["MCPFAULT_URL"]) as client:
            result = await asyncio.wait_for(client.call_tool(call.name, call.arguments), PATIENCE_SECONDS)
    except Exception as error:
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        return "Error: the call timed out." if isinstance(error, TimeoutError) else f"Error: {error}"
    text = "\n".join(block.text for block in result.content if block.type == "text")
    return f"Error: {text}" if result.is_error else text


async def list_tools() -> list[Any]:
    async with mcp.Client(os.environ["MCPFAULT_URL"]) as client:
        listed = (await client.list_tools()).tools
    functions = [
        {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}
        for tool in listed
        if tool.name in TOOLS
    ]
    return [{"type": "function", "function": function} for function in functions]


async def converse(flags: argparse.Namespace) -> None:
    tools = await list_tools()
    instructions = INSTRUCTIONS + (AS_TEXT.format(tools=json.dumps(tools)) if flags.tools_as_text else "")
    options: dict[str, Any] = {"seed": flags.seed, "max_tokens": 200} if flags.tools_as_text else {"tools": tools}
    messages: list[Any] = [{"role": "system", "content": instructions}, {"role": "user", "content": flags.task}]
    model = OpenAI(api_key=os.environ.get("OPENAI_API_KEY", "none"), timeout=900)
    for _ in range(MAX_TURNS):
        completion = model.chat.completions.create(model=flags.model, messages=messages, **options)
        print(json.dumps({"billed": completion.usage.total_tokens if completion.usage else 0}), flush=True)
        message = completion.choices[0].message
        messages.append(message.model_dump(include={"role", "content", "tool_calls"}, exclude_none=True))
        calls = calls_in(message)
        if not calls:
            return print(json.dumps({"reply": message.content}), flush=True)
        for call in calls:
            shown = await carry_out(call)
            print(json.dumps({"tool": call.name, "arguments": call.arguments, "shown": shown}), flush=True)
            if call.id:
                messages.append({"role": "tool", "tool_call_id": call.id, "content": shown})
            else:
                messages.append({"role": "user", "content": f"<tool_response>{shown}</tool_response>"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--tools-as-text", action="store_true")
    parser.add_argument("--seed", type=int, default=0, help="for --tools-as-text")
    parser.add_argument("task")
    logging.disable()
    asyncio.run(converse(parser.parse_args()))


if __name__ == "__main__":
    main()
