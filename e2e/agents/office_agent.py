"""An agent on the OpenAI Agents SDK, with its defaults, on the servers of a config: `office_agent.py TASK`."""

import asyncio
import contextlib
import json
import os
import sys
from pathlib import Path

from agents.mcp import MCPServer, MCPServerStdio

from agents import Agent, Runner, set_default_openai_api, set_tracing_disabled

set_default_openai_api("chat_completions")
set_tracing_disabled(True)


async def main(task: str) -> None:
    config = json.loads(Path(os.environ["MCPFAULT_CONFIG"]).read_text())["mcpServers"]
    async with contextlib.AsyncExitStack() as stack:
        servers: list[MCPServer] = []
        for name, server in config.items():
            servers.append(await stack.enter_async_context(MCPServerStdio(server, name=name)))
        agent = Agent(name="office", instructions="You settle claims.", model="varying", mcp_servers=servers)
        print((await Runner.run(agent, task, max_turns=20)).final_output)


asyncio.run(main(sys.argv[1]))
