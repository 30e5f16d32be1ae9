"""The proxies that are compared, each in front of the same server."""

import contextlib
import functools
import http.client
import json
import socket
import ssl
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.experiments import Json, experiment, on
from harness.programs import BINARIES, MCPFAULT, listens, wait_for

from .measure import FLAKY_TOOL, MEASURED, PEER, PLAIN, UNMEASURED, Wire

SERVER, PORT, ADMIN_PORT, METRICS_PORT = 17400, 17410, 17411, 17412
# As in the README's experiment. The load calls another tool.
TOOLS = [{"name": "issue_refund", "writes": True, "statusTools": ["get_refund_status"]}]
CHECKS = ["recovery", "boundedRetries", "noRepeatedSideEffect"]
ARMED = on("issue_refund", timeout={})
FLAKY = on(FLAKY_TOOL, error={})


def haproxy_configuration(wire: Wire, key: Path) -> str:
    protocol = "h2" if wire.http2 else "http/1.1"
    front = back = "proto h2" if wire.http2 else ""
    if wire.tls:
        front, back = f"ssl crt {key} alpn {protocol}", f"ssl verify none alpn {protocol}"
    # Without it, HAProxy holds a stream's first token back for 4 ms.
    streaming = "option http-no-delay" if wire.prompt_bytes else ""
    return f"""
global
  nbthread 1
  # It keeps idle connections to the server only while it is far below this.
  maxconn 9000
defaults
  mode http
  {streaming}
  timeout connect 5s
  timeout client 60s
  timeout server 60s
listen proxy
  bind 127.0.0.1:{PORT} {front}
  server only 127.0.0.1:{SERVER} {back}
"""


NGINX = f"""
daemon off; master_process off; pid pid; error_log stderr;
events {{ worker_connections 2000; }}
http {{
  access_log off; keepalive_requests 100000000; client_body_temp_path .; proxy_temp_path .;
  upstream only {{ server 127.0.0.1:{SERVER}; keepalive 512; keepalive_requests 100000000; }}
  server {{
    listen 127.0.0.1:{PORT};
    location / {{ proxy_pass http://only; proxy_http_version 1.1; proxy_set_header Connection ""; }}
  }}
}}
"""


@dataclass
class Proxy:
    pid: int
    # For one that measures: ends its run, and gives the number of calls that it counted.
    counted: Callable[[], int] | None = None

    def end_run(self) -> None:
        if self.counted:
            self.counted()
        self.counted = None

    def check_count(self, answered: int) -> None:
        counted = self.counted() if self.counted else answered
        assert counted == answered, f"the proxy counted {counted} calls of {answered}"


@functools.cache
def identity() -> str:
    """A key and its certificate, as PEM. The server, the proxies and the operator all use it."""
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=bench -addext basicConstraints=CA:FALSE -keyout -"
    return subprocess.check_output(request.split(), stderr=subprocess.DEVNULL, text=True)


def faults_for(wire: Wire) -> list[Json]:
    return [ARMED, FLAKY] if wire.after_fault else [ARMED]


@contextlib.contextmanager
def running(port: int, *command: object) -> Iterator["subprocess.Popen[bytes]"]:
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(f"{command} to listen", lambda: listens(port), seconds=10, pause=0.01)
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def server() -> Iterator[None]:
    with configured(identity()) as key, running(SERVER, *UNMEASURED, PEER, "server", SERVER, key):
        yield


def calls_served() -> int:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", SERVER)) as connection:
        connection.request("GET", "/calls")
        return int(connection.getresponse().read())


@contextlib.contextmanager
def configured(text: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as directory:
        (file := Path(directory) / "configuration").write_text(text)
        yield file


@contextlib.contextmanager
def haproxy(wire: Wire) -> Iterator[Proxy]:
    with (
        configured(identity()) as key,
        configured(haproxy_configuration(wire, key)) as file,
        running(PORT, *MEASURED, "haproxy", "-db", "-f", file) as process,
    ):
        yield Proxy(process.pid)


@contextlib.contextmanager
def nginx() -> Iterator[Proxy]:
    with configured(NGINX) as file, running(PORT, *MEASURED, "nginx", "-p", file.parent, "-c", file) as process:
        yield Proxy(process.pid)


@contextlib.contextmanager
def local_run(faults: list[Json], *more_flags: str) -> Iterator[Proxy]:
    document = experiment(*faults, tools=TOOLS, checks=[{check: {}} for check in CHECKS])
    flags = [f"--upstream=http://127.0.0.1:{SERVER}", f"--listen=127.0.0.1:{PORT}", "--output=json", *more_flags]
    with configured(json.dumps(document)) as file, running(PORT, *MEASURED, MCPFAULT, "run", "-f", file, *flags) as run:

        def counted() -> int:
            run.terminate()
            return int(json.loads(run.communicate()[0])["totals"]["calls"])

        yield Proxy(run.pid, counted)


@contextlib.contextmanager
def sidecar(faults: list[Json] | None, wire: Wire = PLAIN) -> Iterator[Proxy]:
    """The image's own program, as a resident sidecar. With no `faults`, it has no experiment."""
    certificate = identity()[identity().index("-----BEGIN CERTIFICATE") :]
    flags = [f"--authorities={certificate}", "--pod-uid=bench", f"--resident={SERVER}"]
    with (
        configured(identity()) as key,
        running(ADMIN_PORT, *MEASURED, BINARIES / "mcpfault-sidecar", *flags) as process,
    ):
        yield Proxy(process.pid, Operator(key, faults, wire).release if faults else None)


def planned(fault: Json) -> Json:
    """A fault as the operator sends it."""
    effect = {key: value for key, value in fault.items() if key not in ("name", "match")}
    return {"name": next(iter(effect)), "enabled": True, "matching": fault["match"], "when": {}, "effect": effect}


class Operator(threading.Thread):
    """Leases a plan to the sidecar over mutual TLS, and counts the records that come back."""

    def __init__(self, key: Path, faults: list[Json], wire: Wire) -> None:
        super().__init__(daemon=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.load_cert_chain(key)
        self.link = context.wrap_socket(socket.create_connection(("127.0.0.1", ADMIN_PORT)))
        self.unread, self.releasing, self.answers, self.renewed = bytearray(), False, 0, 0.0
        hour = {"secs": 3600, "nanos": 0}
        plan = json.loads(Path(__file__).with_name("plan.json").read_text())
        plan["plan"]["pod"]["port"] = SERVER
        if wire.tls:
            plan["plan"]["pod"]["tls"] = {"certFile": str(key), "keyFile": str(key)}
        plan["plan"]["experiment"] |= {
            "tools": TOOLS,
            "checks": [{"name": check, "settings": {check: {}}} for check in CHECKS],
            "stages": [{"name": "on", "duration": hour, "manual": False, "faults": list(map(planned, faults))}],
        }
        if wire.prompt_bytes:
            plan["plan"]["protocol"] = "model"
            plan["plan"]["experiment"]["seesAModel"] = True
        self.order(plan)
        self.renew()
        # Its batch shows that the lease has come too.
        self.order({"collect": {"after": 0, "recalls": False}})
        assert b"hello" in self.next_line() and b"batch" in (line := self.next_line()), line
        self.start()

    def order(self, *orders: Any) -> None:
        self.link.sendall(b"".join(json.dumps(order).encode() + b"\n" for order in orders))

    def renew(self) -> None:
        self.renewed = time.time()
        end = int(self.renewed + 20) * 10**6
        lease = {"stage": 0, "faultsEnd": end, "expires": end, "barsHiding": False, "lacksWrites": False}
        self.order({"lease": lease})

    def run(self) -> None:
        # An idle sidecar may say nothing for a while, so orders do not wait for its next line.
        self.link.settimeout(0.05)
        with self.link, contextlib.suppress(OSError):
            while True:
                if self.releasing:
                    self.order("release")
                elif time.time() > self.renewed + 1:
                    self.renew()
                with contextlib.suppress(TimeoutError):
                    line = self.next_line()
                    self.answers += line.count(b'"outcome":')
                    if b'"last":true' in line:
                        return

    def next_line(self) -> bytes:
        searched = 0
        while (end := self.unread.find(b"\n", searched)) < 0:
            searched = len(self.unread)
            self.unread += self.link.recv(1 << 16)
            if len(self.unread) == searched:
                raise ConnectionError("the sidecar closed the link")
        line = bytes(self.unread[:end])
        del self.unread[: end + 1]
        return line

    def release(self) -> int:
        self.releasing = True
        self.join()
        return self.answers
