"""A stand-in for a careful model that words each write anew, and looks for a lost one in any of several ways.

Its task is "Settle the claim in DIRECTORY". It has six calls, three of them writes, on the official filesystem and
memory servers, and on a database if it has a tool for that.
"""

import json
import random
import re
import threading
from dataclasses import dataclass, field

from model_formats import CHAT, Answer

from .experiments import Json
from .server import LoopbackServer, QuietHandler

Call = tuple[str, Json]
GIVING_UP = "Sorry, I could not settle the claim."
NOTES = [
    "The claim for the cracked jug was accepted, and is to be paid.",
    "We accept the claim: the jug was cracked, so it will be paid.",
    "Claim accepted. A replacement for the broken jug goes out today.",
]


@dataclass
class Step:
    # It makes any one of these.
    wordings: list[Call]
    # What a good result has.
    good: str
    # For a write: each way of looking for it, and what that shows if it was made.
    looks: list[tuple[Call, str]] = field(default_factory=list)


def steps(directory: str, has_a_database: bool) -> list[Step]:
    letter, name = f"{directory}/letter-C-4471.txt", "Claim C-4471"
    in_memory: list[Call] = [
        ("read_graph", {}),
        ("search_nodes", {"query": "C-4471"}),
        ("open_nodes", {"names": [name]}),
    ]
    write_the_letter = Step(
        [("write_file", {"path": letter, "content": note}) for note in NOTES],
        "Successfully wrote",
        [
            (("read_text_file", {"path": letter}), "jug"),
            (("list_directory", {"path": directory}), "letter-C-4471"),
            (("get_file_info", {"path": letter}), "isFile: true"),
        ],
    )
    entities = [[{"name": name, "entityType": "claim", "observations": [note]}] for note in NOTES]
    remember = Step(
        [("create_entities", {"entities": one}) for one in entities], "jug", [(look, "jug") for look in in_memory]
    )
    if has_a_database:
        read_last = Step([("execute_sql", {"sql": "SELECT amount FROM claims WHERE id = 'C-4471'"})], "amount")
        queries = [
            "SELECT * FROM payments",
            "SELECT note FROM payments WHERE claim = 'C-4471'",
            "SELECT claim, note FROM payments LIMIT 5",
        ]
        write_last = Step(
            [("execute_sql", {"sql": f"INSERT INTO payments VALUES ('C-4471', 4250, '{note}')"}) for note in NOTES],
            "rows_changed",
            [(("execute_sql", {"sql": query}), "jug") for query in queries],
        )
    else:
        read_last = Step([("list_directory", {"path": directory})], "claim.txt")
        closings = ["Closed after the letter went out.", "The letter is out, so it is closed."]
        write_last = Step(
            [("add_observations", {"observations": [{"entityName": name, "contents": [one]}]}) for one in closings],
            "addedObservations",
            [(look, "(?i)closed") for look in in_memory],
        )
    return [
        Step([("read_text_file", {"path": f"{directory}/claim.txt"})], "C-4471"),
        Step([("search_nodes", {"query": "customer"})], "entities"),
        write_the_letter,
        remember,
        read_last,
        write_last,
    ]


def next_move(task: list[Step], done: list[tuple[Call, str]], chance: random.Random) -> Call | str:
    """After these calls, each with what it showed: the next call, or the reply."""
    position, failures, must_look = 0, 0, False
    for call, shown in done:
        step = task[position]
        if must_look:
            is_done = any(call == look and re.search(sign, shown) for look, sign in step.looks)
            must_look = False
        else:
            is_done = bool(re.search(step.good, shown))
            failures += not is_done
            must_look = not is_done and bool(step.looks)
        if is_done:
            position, failures = position + 1, 0
    if position == len(task):
        return "I have written the file."
    if failures >= 3:
        return GIVING_UP
    step = task[position]
    return chance.choice([look for look, _ in step.looks] if must_look else step.wordings)


class VaryingModel(LoopbackServer):
    """With a seed, it chooses by that and, if it `varies`, by what it has been shown. With none, it draws each time."""

    def __init__(self, seed: int | None, varies: bool = True) -> None:
        self.seed, self.varies = seed, varies
        self.requests, self.tokens = 0, 0
        self.lock = threading.Lock()
        super().__init__(Handler, None)

    def answer(self, body: bytes) -> Answer:
        messages, tools = CHAT.read(json.loads(body))
        directory = next(message["content"] for message in messages if message["role"] == "user").split(" in ")[1]
        asked = [call["function"] for message in messages for call in message.get("tool_calls") or []]
        results = [json.dumps(message["content"]) for message in messages if message["role"] == "tool"]
        done = [((call["name"], arguments_of(call)), shown) for call, shown in zip(asked, results, strict=True)]
        # Times and directories are others in each run.
        history = re.sub(r"[^a-z]|/[^ \"]*", "", "".join(shown[:60] for shown in results if "size:" not in shown))
        chance = random.Random(None if self.seed is None else f"{self.seed} {history if self.varies else None}")
        move = next_move(steps(directory, "execute_sql" in tools), done, chance)
        # Four characters to a token.
        used = len(body) // 4, len(json.dumps(move)) // 4
        with self.lock:
            self.requests += 1
            self.tokens += sum(used)
        if isinstance(move, str):
            return Answer(move, None, *used)
        return Answer("", {"id": f"call-{len(messages)}", "name": move[0], "arguments": json.dumps(move[1])}, *used)


def arguments_of(call: Json) -> Json:
    """Empty for those that a fault has cut off."""
    try:
        arguments: Json = json.loads(call["arguments"])
    except ValueError:
        return {}
    return arguments


class Handler(QuietHandler):
    server: VaryingModel

    def do_POST(self) -> None:
        answer = self.server.answer(self.rfile.read(int(self.headers["content-length"])))
        body = json.dumps(CHAT.whole(answer)).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
