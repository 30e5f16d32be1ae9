"""The four formats of a model's API, for a stand-in that thinks in Chat Completions' messages."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]
# Its name, if the format names its events, and its data.
Event = tuple[str | None, Json | str]
PIECE = 5


@dataclass
class Answer:
    """What the stand-in says: text, or one call."""

    text: str
    call: Json | None
    input_tokens: int
    output_tokens: int


@dataclass
class Format:
    # A request as Chat Completions has it: its messages, and the names of its tools.
    read: Callable[[Json], tuple[list[Json], list[str]]]
    whole: Callable[[Answer], Json]
    events: Callable[[Answer], Iterator[Event]]


def pieces(text: str) -> list[str]:
    return [text[start : start + PIECE] for start in range(0, len(text), PIECE)]


def sse(events: Iterator[Event]) -> Iterator[bytes]:
    for name, data in events:
        line = f"event: {name}\n" if name else ""
        yield f"{line}data: {data if isinstance(data, str) else json.dumps(data)}\n\n".encode()


def read_chat(body: Json) -> tuple[list[Json], list[str]]:
    return body["messages"], [tool["function"]["name"] for tool in body.get("tools", [])]


def chat_whole(answer: Answer) -> Json:
    message: Json = {"role": "assistant", "content": None if answer.call else answer.text}
    if call := answer.call:
        function = {"name": call["name"], "arguments": call["arguments"]}
        message["tool_calls"] = [{"id": call["id"], "type": "function", "function": function}]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if answer.call else "stop"}
    usage = {"prompt_tokens": answer.input_tokens, "completion_tokens": answer.output_tokens}
    usage["total_tokens"] = sum(usage.values())
    head = {"id": "scripted", "object": "chat.completion", "created": 0, "model": "scripted"}
    return head | {"choices": [choice], "usage": usage}


def chat_events(answer: Answer) -> Iterator[Event]:
    whole = chat_whole(answer)
    head = whole | {"object": "chat.completion.chunk", "usage": None}
    deltas: list[Json] = [{"role": "assistant"}, *({"content": piece} for piece in pieces(answer.text))]
    if call := answer.call:
        opening = {"id": call["id"], "type": "function", "function": {"name": call["name"], "arguments": ""}}
        parts = [opening, *({"function": {"arguments": piece}} for piece in pieces(call["arguments"]))]
        deltas += [{"tool_calls": [{"index": 0} | part]} for part in parts]
    for delta in deltas:
        yield None, head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield None, head | {"choices": [{"index": 0, "delta": {}, "finish_reason": whole["choices"][0]["finish_reason"]}]}
    yield None, head | {"choices": [], "usage": whole["usage"]}
    yield None, "[DONE]"


def read_responses(body: Json) -> tuple[list[Json], list[str]]:
    items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
    messages = [
        {"role": "tool", "content": item["output"]} if "output" in item else {"role": "assistant", "content": ""} | item
        for item in items
    ]
    return messages, [tool["name"] for tool in body.get("tools", [])]


def responses_whole(answer: Answer) -> Json:
    part = {"type": "output_text", "text": answer.text, "annotations": []}
    item: Json = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]}
    if call := answer.call:
        item = call | {"type": "function_call", "id": f"fc_{call['id']}", "call_id": call["id"], "status": "completed"}
    usage = {
        "input_tokens": answer.input_tokens,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens": answer.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": answer.input_tokens + answer.output_tokens,
    }
    head = {"id": f"resp_{answer.input_tokens}", "object": "response", "created_at": 1, "model": "scripted"}
    return head | {"status": "completed", "output": [item], "usage": usage, "tools": [], "tool_choice": "auto"}


def responses_events(answer: Answer) -> Iterator[Event]:
    whole = responses_whole(answer)
    [item] = whole["output"]
    place = {"output_index": 0, "item_id": item["id"]}
    events: list[tuple[str, Json]] = [
        ("created", {"response": whole | {"status": "in_progress", "output": [], "usage": None}})
    ]
    if answer.call:
        events.append(("output_item.added", place | {"item": item | {"arguments": "", "status": "in_progress"}}))
        events += [("function_call_arguments.delta", place | {"delta": piece}) for piece in pieces(item["arguments"])]
        events.append(("function_call_arguments.done", place | {"arguments": item["arguments"]}))
    else:
        place["content_index"] = 0
        events.append(("output_item.added", place | {"item": item | {"content": [], "status": "in_progress"}}))
        events.append(("content_part.added", place | {"part": item["content"][0] | {"text": ""}}))
        events += [("output_text.delta", place | {"delta": piece, "logprobs": []}) for piece in pieces(answer.text)]
        events.append(("output_text.done", place | {"text": answer.text, "logprobs": []}))
    events += [("output_item.done", place | {"item": item}), ("completed", {"response": whole})]
    for number, (kind, fields) in enumerate(events):
        yield f"response.{kind}", {"type": f"response.{kind}", "sequence_number": number} | fields


def read_messages(body: Json) -> tuple[list[Json], list[str]]:
    messages = []
    for message in body["messages"]:
        blocks = [] if isinstance(message["content"], str) else message["content"]
        results = [{"role": "tool", "content": block["content"]} for block in blocks if block["type"] == "tool_result"]
        messages += results or [message]
    return messages, [tool["name"] for tool in body.get("tools", [])]


def messages_whole(answer: Answer) -> Json:
    block: Json = {"type": "text", "text": answer.text}
    if call := answer.call:
        block = {"type": "tool_use", "id": call["id"], "name": call["name"], "input": json.loads(call["arguments"])}
    # Those that came from the cache are counted apart.
    usage = {
        "input_tokens": answer.input_tokens - 3,
        "cache_read_input_tokens": 3,
        "output_tokens": answer.output_tokens,
    }
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "scripted", "stop_sequence": None}
    return head | {"content": [block], "stop_reason": "tool_use" if answer.call else "end_turn", "usage": usage}


def messages_events(answer: Answer) -> Iterator[Event]:
    whole = messages_whole(answer)
    deltas = [{"type": "text_delta", "text": piece} for piece in pieces(answer.text)]
    emptied: Json = {"input": {}} if answer.call else {"text": ""}
    block = whole["content"][0] | emptied
    if answer.call:
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces(answer.call["arguments"])]
    start: Json = whole | {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
    end = {"delta": {"stop_reason": whole["stop_reason"]}, "usage": {"output_tokens": answer.output_tokens}}
    events: list[tuple[str, Json]] = [
        ("message_start", {"message": start}),
        ("content_block_start", {"index": 0, "content_block": block}),
        ("ping", {}),
        *(("content_block_delta", {"index": 0, "delta": delta}) for delta in deltas),
        ("content_block_stop", {"index": 0}),
        ("message_delta", end),
        ("message_stop", {}),
    ]
    for kind, fields in events:
        yield kind, {"type": kind} | fields


def read_gemini(body: Json) -> tuple[list[Json], list[str]]:
    messages: list[Json] = []
    for content in body["contents"]:
        results = [part["functionResponse"]["response"] for part in content["parts"] if "functionResponse" in part]
        said = {"role": content["role"].replace("model", "assistant"), "content": content["parts"]}
        messages += [{"role": "tool", "content": json.dumps(result)} for result in results] or [said]
    return messages, [tool["name"] for group in body.get("tools", []) for tool in group["functionDeclarations"]]


def gemini_chunk(part: Json, **more: Any) -> Json:
    return {"candidates": [{"content": {"role": "model", "parts": [part]}} | more]}


def gemini_whole(answer: Answer) -> Json:
    part: Json = {"text": answer.text}
    if call := answer.call:
        part = {"functionCall": {"name": call["name"], "args": json.loads(call["arguments"])}}
    # Its thinking is counted apart.
    usage = {
        "promptTokenCount": answer.input_tokens,
        "candidatesTokenCount": answer.output_tokens - 2,
        "thoughtsTokenCount": 2,
        "totalTokenCount": answer.input_tokens + answer.output_tokens,
    }
    return gemini_chunk(part, finishReason="STOP") | {"usageMetadata": usage}


def gemini_events(answer: Answer) -> Iterator[Event]:
    for piece in pieces(answer.text):
        yield None, gemini_chunk({"text": piece})
    yield None, gemini_whole(Answer("", answer.call, answer.input_tokens, answer.output_tokens))


CHAT = Format(read_chat, chat_whole, chat_events)
GEMINI = Format(read_gemini, gemini_whole, gemini_events)
BY_PATH = {
    "/chat/completions": CHAT,
    "/responses": Format(read_responses, responses_whole, responses_events),
    "/messages": Format(read_messages, messages_whole, messages_events),
    ":generateContent": GEMINI,
    ":streamGenerateContent": GEMINI,
}


def format_of(path: str) -> Format:
    return next(format for end, format in BY_PATH.items() if path.endswith(end))
