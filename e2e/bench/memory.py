"""The sidecar's memory, each load at a tenth of its size too, and the size of a scrape."""

import contextlib
import http.client
import json
import re
import resource
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from harness.experiments import on
from harness.programs import wait_for

from . import choice
from .measure import Load, Table, megabytes
from .proxies import ARMED, METRICS_PORT, PORT, Proxy, calls_served, local_run, sidecar

DISTINCT_REQUESTS = 200_000
# The most of each that the metrics tell apart.
TOOLS, AGENTS = 200, 50


def request(tool: str, number: int) -> bytes:
    params = {"name": tool, "arguments": {"booking_id": number}}
    return json.dumps({"id": number, "method": "tools/call", "params": params}).encode()


def peak(proxy: Proxy) -> str:
    return f"{megabytes(proxy.pid, 'VmHWM'):.1f} MB"


def for_seconds(proxy: Proxy, path: str, connections: int, seconds: float) -> list[str]:
    peaks = []
    with Load(PORT, path, connections) as load:
        for share in [0.1, 0.9]:
            load.call_for(seconds * share)
            peaks.append(peak(proxy))
        proxy.check_count(load.answered)
    return peaks


def distinct_requests(proxy: Proxy, path: str) -> list[str]:
    peaks = []
    with Load(PORT, path, 32) as load:
        for count in [DISTINCT_REQUESTS // 10, DISTINCT_REQUESTS]:
            while load.answered < count:
                load.call_for(0.2)
            peaks.append(peak(proxy))
        proxy.check_count(load.answered)
    return peaks


def long_reply(proxy: Proxy, kind: str) -> list[str]:
    def peak_after(size: int) -> str:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", PORT)) as connection:
            connection.request("POST", f"/{kind}/{size}", request("search_flights", 1))
            response = connection.getresponse()
            assert sum(map(len, iter(lambda: response.read(1 << 20), b""))) >= size
        return peak(proxy)

    return [peak_after(2**30 // 10), peak_after(2**30)]


def most_streams() -> int:
    """Each takes two of the sidecar's files."""
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))
    return min(10_000, files // 2 - 50)


def each_open(proxy: Proxy, start: str, tool: str) -> list[str]:
    before, earlier, figures, opened = megabytes(proxy.pid), calls_served(), [], 0
    with contextlib.ExitStack() as streams:
        for count in [most_streams() // 10, most_streams()]:
            for opened in range(opened + 1, count + 1):  # noqa: B020
                body = request(tool, opened) if tool else b""
                head = f"{start} HTTP/1.1\r\nHost: a\r\nAccept: text/event-stream\r\nMcp-Session-Id: {opened}\r\n"
                head += f"Content-Length: {len(body)}\r\n" if body else ""
                stream = streams.enter_context(socket.create_connection(("127.0.0.1", PORT)))
                stream.sendall(f"{head}\r\n".encode() + body)
            wait_for("the calls", lambda: calls_served() - earlier == opened)  # noqa: B023
            time.sleep(1)
            figures.append(f"{(megabytes(proxy.pid) - before) * 1000 / count:.1f} KB")
    return figures


def held_replies(proxy: Proxy, path: str) -> list[str]:
    """The peaks with 20 calls at once, and with 200. Each client reads its reply when it comes."""

    def call(number: int) -> None:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", PORT, timeout=120)) as connection:
            connection.request("POST", path, request("search_flights", number))
            response = connection.getresponse()
            assert response.status == 200 and response.read()

    def peak_after(numbers: range) -> str:
        with ThreadPoolExecutor(len(numbers)) as pool:
            list(pool.map(call, numbers))
        return peak(proxy)

    return [peak_after(range(20)), peak_after(range(20, 220))]


def memory() -> Table:
    table = [["Peak memory", "A tenth", "In full"]]

    def row(
        name: str, title: str, start: contextlib.AbstractContextManager[Proxy], take: Callable[[Proxy], list[str]]
    ) -> None:
        if not choice.has_row(name):
            return
        with start as proxy:
            time.sleep(1)
            table.append([title, *take(proxy)])
        print(name, *table[-1], sep=" | ", flush=True)

    streams, armed = f"{most_streams():,}", [ARMED]
    lost = on("issue_refund", timeout={"afterExecution": True})
    delay, bomb = on("search_flights", delay={"duration": "5s"}), on("search_flights", contextBomb={"tokens": 10**6})
    row("idle", "Idle", sidecar(None), lambda proxy: ["", peak(proxy)])
    row(
        "load",
        "10 s of 100 KB SSE on 256 connections",
        sidecar(armed),
        lambda proxy: for_seconds(proxy, "/sse/100000", 256, 10),
    )
    row(
        "distinct",
        f"{DISTINCT_REQUESTS:,} distinct requests",
        sidecar(armed),
        lambda proxy: distinct_requests(proxy, "/json/1000"),
    )
    row(
        "distinct-run",
        "The same under `mcpfault run`",
        local_run(armed),
        lambda proxy: distinct_requests(proxy, "/json/1000"),
    )
    row(
        "distinct-errors",
        "The same, each a tool error",
        sidecar(armed),
        lambda proxy: distinct_requests(proxy, "/error/100"),
    )
    row("long-json", "A 1 GiB JSON reply", sidecar(armed), lambda proxy: long_reply(proxy, "json"))
    row("long-sse", "A 1 GiB event", sidecar(armed), lambda proxy: long_reply(proxy, "sse"))
    row("held-1mb", "200 delayed replies of 1 MB", sidecar([delay]), lambda proxy: held_replies(proxy, "/json/1000000"))
    row(
        "held-padded",
        "200 delayed replies, padded by a million tokens",
        sidecar([bomb, delay]),
        lambda proxy: held_replies(proxy, "/json/1000"),
    )
    row(
        "each-call",
        f"Each of {streams} calls on open streams",
        sidecar(armed),
        lambda proxy: each_open(proxy, "POST /open/0", "search"),
    )
    row(
        "each-get",
        f"Each of {streams} open GET streams",
        sidecar(armed),
        lambda proxy: each_open(proxy, "GET /open/0", ""),
    )
    row(
        "each-held",
        f"Each of {streams} held calls",
        sidecar([lost]),
        lambda proxy: each_open(proxy, "POST /json/1000", "issue_refund"),
    )
    return table


def scrape_after_every_pair() -> list[str]:
    """The series and the size of a scrape, once each agent has called each tool."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", PORT)) as connection:
        for number in range(TOOLS * AGENTS):
            agent, tool = divmod(number, TOOLS)
            body = json.loads(request(f"search_catalogue_{tool}", number))
            body["params"]["_meta"] = {"io.modelcontextprotocol/clientInfo": {"name": f"support-agent-{agent}"}}
            connection.request("POST", "/json/100", json.dumps(body).encode())
            assert connection.getresponse().read()

    def complete_scrape() -> str | None:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", METRICS_PORT)) as connection:
            connection.request("GET", "/metrics")
            text = connection.getresponse().read().decode()
        calls = re.findall(r"^mcpfault_(?:sidecar_)?calls_total\{.* (\S+)$", text, re.MULTILINE)
        return text if sum(map(float, calls)) == TOOLS * AGENTS else None

    text = wait_for("every call to be in the metrics", complete_scrape, pause=0.5)
    series = sum(not line.startswith("#") for line in text.splitlines())
    return [f"{series:,}", f"{len(text) / 1e6:.1f} MB"]


def scrape() -> Table:
    table = [[f"{TOOLS} tools and {AGENTS} agents", "Series", "One scrape"]]
    with local_run([ARMED], f"--metrics=127.0.0.1:{METRICS_PORT}"):
        table.append(["The operator, or `mcpfault run`", *scrape_after_every_pair()])
    with sidecar([ARMED]):
        table.append(["A sidecar", *scrape_after_every_pair()])
    return table


def soak() -> Table:
    with sidecar([ARMED]) as proxy:
        peaks = for_seconds(proxy, "/sse/10000", 64, 600)
    return [["Peak memory", "After 1 minute", "After 10"], ["10 KB SSE on 64 connections, flat out", *peaks]]
