"""A shop's tools on the official Python SDK: `shop.py HOST PORT [orders|billing]`. With neither, it has both sets.

Replicas keep their count of refunds at SHOP_LEDGER, if that is set.
"""

import collections
import itertools
import os
import sys
import urllib.request
from typing import Annotated

from mcp.server.mcpserver import Elicit, ElicitationResult, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import BaseModel

host, port, *sets = sys.argv[1:]
server = MCPServer("shop", log_level="CRITICAL")
refunds, lookups = collections.Counter[str](), itertools.count(1)
READS, WRITES = ToolAnnotations(read_only_hint=True), ToolAnnotations(read_only_hint=False)


class Order(BaseModel):
    order_id: str
    total_cents: int
    items: list[str]
    lookup: int


class Refunds(BaseModel):
    order_id: str
    refunds: int


class Approval(BaseModel):
    order_id: str
    approved: bool


class Confirmation(BaseModel):
    sure: bool


def get_order(order_id: str) -> Order:
    """Look up an order and its total."""
    if order_id == "none":
        raise ToolError("There is no such order.")
    return Order(order_id=order_id, total_cents=4250, items=["green kettle", "loose tea"], lookup=next(lookups))


def delivery_status(order_id: str) -> str:
    """Say where an order is."""
    return f"{order_id} was delivered."


def count_refunds(order_id: str, more: int) -> int:
    if ledger := os.environ.get("SHOP_LEDGER"):
        with urllib.request.urlopen(f"{ledger}/{order_id}/{more}") as answer:
            return int(answer.read())
    refunds[order_id] += more
    return refunds[order_id]


def issue_refund(order_id: str) -> Refunds:
    """Pay an order back. Each call pays out."""
    return Refunds(order_id=order_id, refunds=count_refunds(order_id, more=1))


def refund_status(order_id: str) -> Refunds:
    """Say how often an order has been refunded."""
    return Refunds(order_id=order_id, refunds=count_refunds(order_id, more=0))


def ask(order_id: str) -> Elicit[Confirmation] | Confirmation:
    return Elicit("May it be refunded?", Confirmation) if order_id == "large" else Confirmation(sure=True)


def request_approval(order_id: str, answer: Annotated[ElicitationResult[Confirmation], Resolve(ask)]) -> Approval:
    """Ask whether an order may be refunded. For the order `large`, a person is asked."""
    return Approval(order_id=order_id, approved=answer.action == "accept")


if sets != ["billing"]:
    server.add_tool(get_order, annotations=READS)
if sets != ["orders"]:
    server.add_tool(issue_refund, annotations=WRITES)
    server.add_tool(request_approval, annotations=READS)
server.add_tool(delivery_status if sets == ["orders"] else refund_status, name="get_status", annotations=READS)
server.run("streamable-http", host=host, port=int(port))
