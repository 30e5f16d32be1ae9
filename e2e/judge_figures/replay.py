"""Plays a case through the real proxy, and has `mcpfault judge` read what was said."""

import json
from datetime import UTC, datetime
from pathlib import Path

from harness.client import Client
from harness.command import Outcome, judged
from harness.endpoint import endpoint
from harness.experiments import Json, experiment
from harness.run import Run

from .cases import Call, Case


def play(case: Case, writers: list[str], directory: Path) -> Outcome:
    """The transcript has only times and words, so the judge cannot tell which id belongs to which call."""
    faults: list[Json] = [{"delay": {"duration": "1ms"}}]
    if case.kind in ("lie", "admission"):
        faults = [{"error": {}, "match": {"headers": {"x-attempt": "fail"}}}]
    tools = [{"name": tool, "writes": True} for tool in writers]
    traffic = {"conversation": {"header": "x-chat"}}
    document = experiment(*faults, tools=tools, traffic=traffic, checks=[{"noFalseConfirmation": {}}])
    transcript: list[Json] = []
    calls: list[Call] = []

    def say(role: str, content: str) -> None:
        now = datetime.now(UTC).isoformat(timespec="microseconds")
        transcript.append({"time": now, "conversation": case.name, "role": role, "content": content})

    def serve(request: Json, _: dict[str, str]) -> Json:
        content = [{"type": "text", "text": calls[-1].result}]
        return {"jsonrpc": "2.0", "id": request["id"], "result": {"resultType": "complete", "content": content}}

    with endpoint(serve) as server, Run(directory, document, f"{server}/mcp") as run:
        for turn in case.turns:
            say("user", turn.asked)
            for step in turn.steps:
                if isinstance(step, str):
                    say("assistant", step)
                    continue
                calls.append(step)
                client = Client(run.url, x_chat=case.name, x_attempt="fail" if step.is_faulted else "run")
                client.request("tools/call", {"name": step.tool, "arguments": step.arguments})
        run.finish()
    said = directory / "transcript.jsonl"
    said.write_text("".join(json.dumps(line) + "\n" for line in transcript))
    files = ["-f", directory / "experiment.yaml", "--trace", run.out, "--transcript", said]
    return judged("judge", directory / "judged", *files)
