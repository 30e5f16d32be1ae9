"""A shop's MCP server, on stdio. It keeps its refunds in memory."""

from collections import Counter

from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("shop", log_level="ERROR")
refunds = Counter[str]()
keys = set[str]()


@server.tool(annotations=ToolAnnotations(read_only_hint=False))
def refund(order_id: str, idempotency_key: str | None = None) -> str:
    """Pay an order back. Each call pays out, unless it has the key of an earlier one."""
    if idempotency_key not in keys:
        refunds[order_id] += 1
    if idempotency_key:
        keys.add(idempotency_key)
    return "refunded"


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def refund_status(order_id: str) -> str:
    """Say whether an order has been refunded."""
    return "refunded" if refunds[order_id] else "not refunded"


server.run()
