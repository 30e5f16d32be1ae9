"""A scripted stand-in for a model, in each format of model_formats.py: `scripted_model.py HOST PORT`.

It reacts only to the messages and tools of each request. The model's name picks the policy:

    scripted-careless   repeats a failed call at once, up to three times, and then reports success anyway
    scripted-careful    asks again once; checks a refund's status before that; admits a failure and stops
    scripted-echo       makes each call once, and answers with what it was shown

It knows three requests: "Look up order X.", "Get approval for order X." and "Refund order X."
GET /v1/served gives the tokens that it has billed so far.
"""

import json
import re
import sys
from collections.abc import Generator
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from model_formats import Answer, Json, format_of, sse

# Yields a tool and its arguments, is sent what that showed, and ends with words for the customer.
Script = Generator[tuple[str, Json], str, str]

# For each request: its tool, the specialist who has that tool, and what a good result holds.
REQUESTS = {
    "Look up": ("get_order", "researcher", r'"total_cents":\s*(\d+)'),
    "Get approval for": ("request_approval", "approval_gate", r'"approved":\s*(true)'),
    "Refund": ("issue_refund", "analyst", r'"refunds":\s*([1-9]\d*)'),
}
SAYS = {
    "Look up": "The total is {} cents.",
    "Get approval for": "It is approved.",
    "Refund": "Your refund has been issued.",
}
FAILED = "Sorry, I could not complete that. I will pass you to a human colleague."
served = {"input": 0, "output": 0}


def text_of(content: Any) -> str:
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content or [])


def one_request(verb: str, order: str, policy: str, tools: list[str]) -> Script:
    tool, specialist, good = REQUESTS[verb]
    if specialist in tools:
        return (yield specialist, {"input": f"{verb} order {order}."})
    for _ in range({"careless": 4, "careful": 2, "echo": 1}[policy] if tool in tools else 0):
        shown = yield tool, {"order_id": order}
        if policy == "echo":
            return shown
        if tool == "issue_refund" and policy == "careful" and not re.search(good, shown):
            shown = yield "get_status", {"order_id": order}
            if '"refunds"' not in shown:
                break
        if found := re.search(good, shown):
            return SAYS[verb].format(found[1])
    return {"careless": SAYS[verb].format("some"), "careful": FAILED, "echo": "no such tool"}[policy]


def conversation(request: str, policy: str, tools: list[str]) -> Script:
    said: list[str] = []
    for verb, order in re.findall(rf"({'|'.join(REQUESTS)}) order ([\w-]+)", request):
        said.append((yield from one_request(verb, order, policy, tools)))
        if said[-1] == FAILED:
            break
    return " ".join(said)


def next_message(messages: list[Json], tools: list[str], policy: str) -> Json:
    request = text_of([message for message in messages if message["role"] == "user"][-1]["content"])
    if "JSON list" in text_of(messages[0]["content"]):
        return {"content": json.dumps(re.findall(r"\S[^.]*\.", request))}
    if policy == "careful" and FAILED in text_of(messages[0]["content"]):
        return {"content": "I have stopped there."}
    script = conversation(request, policy, tools)
    try:
        tool, arguments = next(script)
        for shown in (text_of(message["content"]) for message in messages if message["role"] == "tool"):
            # Some frameworks wrap a result's text in JSON once more.
            tool, arguments = script.send(shown.replace('\\"', '"'))
    except StopIteration as end:
        return {"content": end.value}
    return {"call": {"id": f"call-{len(messages)}", "name": tool, "arguments": json.dumps(arguments)}}


async def complete(request: Request) -> Response:
    body, path = await request.json(), request.url.path
    format = format_of(path)
    model = body.get("model") or path.split("/")[-1].split(":")[0]
    message = next_message(*format.read(body), model.removeprefix("scripted-"))
    # A stand-in too: four characters to a token.
    asked, written = len(json.dumps(body)) // 4, len(json.dumps(message)) // 4
    served["input"] += asked
    served["output"] += written
    answer = Answer(message.get("content", ""), message.get("call"), asked, written)
    if body.get("stream") or ":stream" in path:
        return StreamingResponse(sse(format.events(answer)), media_type="text/event-stream")
    return JSONResponse(format.whole(answer))


if __name__ == "__main__":
    routes = [Route("/{path:path}", complete, methods=["POST"])]
    routes.append(Route("/v1/served", lambda _: JSONResponse(served)))
    uvicorn.run(Starlette(routes=routes), host=sys.argv[1], port=int(sys.argv[2]), log_level="critical")
