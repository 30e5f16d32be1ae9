"""Writes spans as OTLP JSON, and sends them."""

import json
import secrets
import time
from typing import Any

import httpx

from .experiments import Json


def attributes(values: Json) -> list[Json]:
    def typed(value: Any) -> Json:
        if isinstance(value, int):
            return {"intValue": str(value)}
        return {"stringValue": value if isinstance(value, str) else json.dumps(value)}

    return [{"key": key, "value": typed(value)} for key, value in values.items()]


class Task:
    """One trace, from when it is made until `spans` is asked for."""

    def __init__(self) -> None:
        self.trace, self.root, self.began = secrets.token_hex(16), secrets.token_hex(8), time.time_ns()

    @property
    def traceparent(self) -> str:
        return f"00-{self.trace}-{self.root}-01"

    def spans(self, reply: str, tokens: int = 100) -> list[Json]:
        """A model call with so many input tokens and one of output, and the agent's span, which repeats them."""
        usage = {"gen_ai.usage.input_tokens": tokens, "gen_ai.usage.output_tokens": 1}
        said = {"gen_ai.output.messages": [{"role": "assistant", "parts": [{"type": "text", "content": reply}]}]}
        shared = {"traceId": self.trace, "startTimeUnixNano": str(self.began), "endTimeUnixNano": str(time.time_ns())}
        call = attributes({"gen_ai.operation.name": "chat"} | usage | said)
        agent = attributes({"gen_ai.operation.name": "invoke_agent"} | usage)
        return [
            shared | {"spanId": secrets.token_hex(8), "parentSpanId": self.root, "attributes": call},
            shared | {"spanId": self.root, "attributes": agent},
        ]


def export(spans: list[Json], resource: Json | None = None) -> Json:
    described = {"attributes": attributes(resource or {"service.name": "agent"})}
    return {"resourceSpans": [{"resource": described, "scopeSpans": [{"spans": spans}]}]}


def send(url: str, body: Json | bytes, **headers: str) -> httpx.Response:
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    sent = {"content-type": "application/json"} | {name.replace("_", "-"): value for name, value in headers.items()}
    return httpx.post(f"{url}/v1/traces", content=content, headers=sent, trust_env=False, verify=False, timeout=60)
