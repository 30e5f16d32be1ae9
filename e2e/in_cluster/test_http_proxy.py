"""The command line behind a company's proxy. In each case it goes the way that kubectl goes."""

import os
import select
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from harness.kube import NODE_ADDRESS, OWN_CLUSTER, kubeconfig

pytestmark = pytest.mark.skipif(not OWN_CLUSTER, reason="needs the API server's address")


class Tunnel(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.server.tunnels += 1
        wanted = urlsplit(f"//{self.path}")
        with socket.create_connection((wanted.hostname, wanted.port)) as server:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {server: self.connection, self.connection: server}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)


@pytest.mark.parametrize(
    ("environment", "cluster", "is_proxied"),
    [
        ({"HTTPS_PROXY": "http://PROXY"}, {}, True),
        ({"https_proxy": "PROXY"}, {}, True),
        ({"HTTPS_PROXY": "http://PROXY", "NO_PROXY": f"other.example,{NODE_ADDRESS}"}, {}, False),
        ({"HTTPS_PROXY": "http://PROXY", "no_proxy": ", 10.250.0.0/24,"}, {}, False),
        ({"HTTPS_PROXY": "http://PROXY"}, {"server": "https://127.0.0.1:6443"}, False),
        ({"NO_PROXY": "*"}, {"proxy-url": "http://PROXY"}, True),
    ],
)
def test_it_uses_a_proxy_just_when_kubectl_does(environment, cluster, is_proxied, bare, stack, tmp_path, monkeypatch):
    proxy = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Tunnel))
    threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
    stack.callback(proxy.shutdown)

    def filled(settings):
        return {key: value.replace("PROXY", f"127.0.0.1:{proxy.server_port}") for key, value in settings.items()}

    for name in ["NO_PROXY", "no_proxy"]:
        monkeypatch.delenv(name, raising=False)
    settings = filled(environment) | {"KUBECONFIG": str(kubeconfig(tmp_path / "config", filled(cluster)))}
    for command in [
        lambda: subprocess.run(["kubectl", "get", "--raw", "/version"], env=os.environ | settings, check=True),
        lambda: bare.mcpfault("abort", "--all", **settings),
    ]:
        proxy.tunnels = 0
        command()
        assert bool(proxy.tunnels) == is_proxied
