"""A shop's MCP server, on stdio. It keeps its refunds in memory."""

from collections import Counter

from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("shop", log_level="ERROR")
refunds = Counter[str]()


@server.tool(annotations=ToolAnnotations(read_only_hint=False))
def refund(order_id: str) -> str:
    """Pay an order back. Each call pays out."""
    refunds[order_id] += 1
    return "refunded"


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def refund_status(order_id: str) -> str:
    """Say whether an order has been refunded."""
    return "refunded" if refunds[order_id] else "not refunded"


server.run()
