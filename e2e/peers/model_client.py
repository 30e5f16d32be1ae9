"""Asks a model through its maker's own Python SDK. See README.md."""

import json
import sys
from typing import Any

import anthropic
import openai
from google import genai

Json = dict[str, Any]
MODEL, TOOL, SCHEMA = (
    "scripted-echo",
    "issue_refund",
    {"type": "object", "properties": {"order_id": {"type": "string"}}},
)


def ask(api: str, text: str, is_streamed: bool) -> Any:
    """Each client takes its base URL from its maker's variable."""
    client: Any
    request: Json = {"model": MODEL, "stream": is_streamed}
    if api == "chat":
        client = openai.OpenAI(api_key="sk-SECRET", max_retries=0)
        request |= {"stream_options": {"include_usage": True}} if is_streamed else {}
        tools = [{"type": "function", "function": {"name": TOOL, "parameters": SCHEMA}}]
        answer = client.chat.completions.create(messages=[{"role": "user", "content": text}], tools=tools, **request)
    elif api == "responses":
        client = openai.OpenAI(api_key="sk-SECRET", max_retries=0)
        answer = client.responses.create(
            input=text, tools=[{"type": "function", "name": TOOL, "parameters": SCHEMA}], **request
        )
    elif api == "messages":
        client = anthropic.Anthropic(api_key="sk-SECRET", max_retries=0)
        request |= {"max_tokens": 100, "tools": [{"name": TOOL, "input_schema": SCHEMA}]}
        answer = client.messages.create(messages=[{"role": "user", "content": text}], **request)
    else:
        client = genai.Client(api_key="sk-SECRET")
        generate = client.models.generate_content_stream if is_streamed else client.models.generate_content
        config = {"tools": [{"function_declarations": [{"name": TOOL, "parameters": SCHEMA}]}]}
        answer = generate(model=MODEL, contents=text, config=config)
    parts = answer if is_streamed else [answer]
    return [part.model_dump(mode="json", exclude_none=True, exclude={"sdk_http_response"}) for part in parts]


for api, text, is_streamed in json.loads(sys.argv[1]):
    try:
        print(json.dumps({"result": ask(api, text, is_streamed)}))
    except Exception as error:
        print(json.dumps({"error": type(error).__name__, "message": str(error)}))
