"""A tool-calling loop with no SDK, so that it starts at once: `plain_agent.py TASK`.

It shows the model every failure but one: a result with no content crashes it.
"""

import json
import os
import sys
import urllib.request
from pathlib import Path

from stdio_shop import PATIENCE, Client, Json


def ask_model(messages: list[Json], tools: list[Json]) -> Json:
    body = json.dumps({"model": "varying", "messages": messages, "tools": tools}).encode()
    headers = {"content-type": "application/json", "authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers)
    for _ in range(4):
        try:
            message: Json = json.load(urllib.request.urlopen(request))["choices"][0]["message"]
            for call in message.get("tool_calls", []):
                json.loads(call["function"]["arguments"])
            return message
        except Exception:
            continue
    sys.exit("the model does not answer")


def shown(reply: Json) -> str:
    if "result" not in reply:
        return f"Error: {reply.get('error', {}).get('message', 'no reply came')}"
    return "".join(part["text"] for part in reply["result"]["content"])


def main(task: str) -> None:
    servers: Json = json.loads(Path(os.environ["MCPFAULT_CONFIG"]).read_text())["mcpServers"]
    clients = {name: Client(server) for name, server in servers.items()}
    owners = {
        tool["name"]: name for name in clients for tool in clients[name].ask("tools/list", {}, 30)["result"]["tools"]
    }
    tools = [{"type": "function", "function": {"name": name}} for name in owners]
    messages: list[Json] = [{"role": "user", "content": task}]
    while calls := (message := ask_model(messages, tools)).get("tool_calls"):
        tool, arguments = calls[0]["function"]["name"], json.loads(calls[0]["function"]["arguments"])
        owner = owners[tool]
        reply = clients[owner].ask("tools/call", {"name": tool, "arguments": arguments}, PATIENCE)
        if clients[owner].is_cut_off:
            clients[owner].close()
            clients[owner] = Client(servers[owner])
        messages += [message, {"role": "tool", "tool_call_id": calls[0]["id"], "content": shown(reply)}]
    print(message["content"])


main(sys.argv[1])
