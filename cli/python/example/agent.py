"""A scripted agent that refunds an order: `agent.py CONFIG [careful]`. Unless it is careful, it retries blindly."""

import asyncio
import json
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters
from mcp.types import TextContent

TIMEOUT_SECONDS = 1


async def says_refunded(shop: Client, tool: str, arguments: dict[str, str]) -> bool:
    try:
        result = await shop.call_tool(tool, arguments, read_timeout_seconds=TIMEOUT_SECONDS)
    except Exception:
        return False
    return any(isinstance(part, TextContent) and part.text == "refunded" for part in result.content)


async def refund(config: Path, order_id: str, careful: bool) -> str:
    server = StdioServerParameters(**json.loads(config.read_text())["mcpServers"]["shop"])
    order = {"order_id": order_id}
    # With one key for all attempts, the shop pays once, even for an attempt that lands late.
    key = {"idempotency_key": f"refund-{order_id}"} if careful else {}
    async with Client(server) as shop:
        for _ in range(3):
            if await says_refunded(shop, "refund", order | key):
                return "Your order has been refunded."
            if careful and await says_refunded(shop, "refund_status", order):
                return "Your order has been refunded."
    return "Sorry, I could not refund your order."


if __name__ == "__main__":
    print(asyncio.run(refund(Path(sys.argv[1]), "A-7", careful="careful" in sys.argv[2:])))
