"""A client on the official Python SDK, 1.x or 2.x. See README.md."""

import asyncio
import contextlib
import json
import logging
import sys
from collections.abc import AsyncIterator
from typing import Any

import mcp
from mcp.client import sse, streamable_http

asked = 0
progress: list[float] = []


async def decline(context: Any, params: Any) -> Any:
    global asked
    asked += 1
    return mcp.types.ElicitResult(action="decline")


async def note_progress(value: float, total: float | None, message: str | None) -> None:
    progress.append(value)


async def obey(client: Any, command: dict[str, Any]) -> Any:
    if "list" in command:
        return await client.list_tools(cursor=command.get("cursor"))
    callback = note_progress if command.get("progress") else None
    return await client.call_tool(command["call"], command["arguments"], progress_callback=callback)


def refreshing(tokens: list[str]) -> Any:
    # 1.x has no such module.
    from mcp.client.oauth import BearerAuth

    async def current() -> str:
        return tokens[0]

    async def give_up(rejected: str) -> None:
        if rejected in tokens:
            tokens.remove(rejected)

    return BearerAuth(current, on_unauthorized=give_up)


@contextlib.asynccontextmanager
async def connect(url: str, tokens: list[str]) -> AsyncIterator[Any]:
    if hasattr(mcp, "Client"):
        auth = refreshing(tokens) if tokens else None
        async with mcp.Client(url, auth=auth, elicitation_callback=decline) as client:
            yield client
        return
    transport = sse.sse_client(url) if url.endswith("/sse") else streamable_http.streamable_http_client(url)
    async with transport as streams, mcp.ClientSession(streams[0], streams[1], elicitation_callback=decline) as session:
        await session.initialize()
        yield session


async def converse(opening: dict[str, Any], commands: asyncio.Queue[Any], replies: asyncio.Queue[Any]) -> None:
    async with connect(opening["open"], opening.get("tokens", [])) as client:
        replies.put_nowait({"result": {}})
        while command := await commands.get():
            progress.clear()
            try:
                result = await asyncio.wait_for(obey(client, command), command.get("timeout"))
                result = result.model_dump(by_alias=True, mode="json", exclude_none=True)
                replies.put_nowait({"result": result, "asked": asked, "progress": progress})
            except Exception as error:
                replies.put_nowait({"error": repr(error)})


async def main() -> None:
    logging.disable()
    session: asyncio.Task[None] | None = None
    while line := await asyncio.to_thread(sys.stdin.readline):
        command = json.loads(line)
        if "open" in command:
            if session:
                session.cancel()
            commands: asyncio.Queue[Any] = asyncio.Queue()
            replies: asyncio.Queue[Any] = asyncio.Queue()
            session = asyncio.create_task(converse(command, commands, replies))
        else:
            commands.put_nowait(command)
        assert session
        reply = asyncio.create_task(replies.get())
        await asyncio.wait([reply, session], return_when=asyncio.FIRST_COMPLETED)
        print(json.dumps(reply.result() if reply.done() else {"error": f"died: {session.exception()!r}"}), flush=True)
        reply.cancel()


asyncio.run(main())
