import asyncio
from pathlib import Path

from agent import refund

HERE = Path(__file__).parent


def test_a_lost_reply_does_not_refund_twice(mcpfault):
    run = mcpfault(HERE / "lost-refund.yaml", config=HERE / "mcp.json", replay=HERE / "refund.recording")
    reply = asyncio.run(refund(run.config, "A-7", careful=True))
    assert reply == "Your order has been refunded."
