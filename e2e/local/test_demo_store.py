"""The demo's replicas, and the store that they share."""

import subprocess

from harness.programs import DEMO, free_port, listens, serving


def test_a_replica_takes_no_call_until_its_store_answers():
    port, store_port = free_port(), free_port()
    command = [DEMO, "server", f"--listen=127.0.0.1:{port}", f"--store=http://127.0.0.1:{store_port}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as replica:
        try:
            assert replica.stdout.readline().startswith("waiting for the store")
            assert not listens(port)
            with serving(store_port, DEMO, "server", f"--listen=127.0.0.1:{store_port}"):
                assert replica.stdout.readline().startswith("serving")
        finally:
            replica.kill()
