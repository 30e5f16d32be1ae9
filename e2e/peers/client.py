"""A client on the official Python SDK, 1.x or 2.x. See README.md."""

import asyncio
import contextlib
import json
import logging
import sys
from collections.abc import AsyncIterator
from typing import Any

import httpx
import mcp
from mcp.client import sse, streamable_http
from mcp.client.auth import OAuthClientProvider
from mcp.shared import auth as shared_auth

# Nothing listens there: the browser stops when it is sent to it.
CALLBACK = "http://127.0.0.1:1/callback"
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


class Storage:
    def __init__(self) -> None:
        self.tokens: Any = None
        self.client: Any = None

    async def get_tokens(self) -> Any:
        return self.tokens

    async def set_tokens(self, tokens: Any) -> None:
        self.tokens = tokens

    async def get_client_info(self) -> Any:
        return self.client

    async def set_client_info(self, client_info: Any) -> None:
        self.client = client_info


def signing_in(url: str) -> Any:
    came_back: dict[str, str] = {}

    async def browse(place: str) -> None:
        async with httpx.AsyncClient(trust_env=False) as browser:
            while not place.startswith(CALLBACK):
                place = (await browser.get(place)).headers["location"]
        came_back.update(httpx.URL(place).params)

    async def callback() -> Any:
        result = getattr(shared_auth, "AuthorizationCodeResult", None)
        return result(**came_back) if result else (came_back["code"], came_back["state"])

    metadata = shared_auth.OAuthClientMetadata.model_validate({"redirect_uris": [CALLBACK], "client_name": "python"})
    return OAuthClientProvider(url, metadata, Storage(), browse, callback)


def transport_of_1(server: Any, auth: Any) -> Any:
    if not isinstance(server, str):
        return mcp.stdio_client(server)
    if server.endswith("/sse"):
        return sse.sse_client(server)
    http: Any = httpx.AsyncClient(auth=auth, trust_env=False) if auth else None
    return streamable_http.streamable_http_client(server, http_client=http)


@contextlib.asynccontextmanager
async def connect(opening: dict[str, Any]) -> AsyncIterator[Any]:
    place = opening["open"]
    server = place if isinstance(place, str) else mcp.StdioServerParameters(**place)
    auth = signing_in(place) if opening.get("signIn") else None
    if hasattr(mcp, "Client"):
        auth = refreshing(opening["tokens"]) if opening.get("tokens") else auth
        async with mcp.Client(server, auth=auth, elicitation_callback=decline) as client:
            yield client
        return
    transport = transport_of_1(server, auth)
    async with transport as streams, mcp.ClientSession(streams[0], streams[1], elicitation_callback=decline) as session:
        await session.initialize()
        yield session


async def converse(opening: dict[str, Any], commands: asyncio.Queue[Any], replies: asyncio.Queue[Any]) -> None:
    async with connect(opening) as client:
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
