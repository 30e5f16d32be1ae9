"""The sweep's CronJob with its notification and its dashboard, and what ends a sweep that nobody is watching."""

import json
import os
import signal
import time

import yaml

from harness.chat import chat
from harness.client import Client
from harness.dashboard import Dashboard
from harness.deployed import experiments, finish, patient_agent, repeatedly, start_sweep, until_it_hits
from harness.kube import NODE_ADDRESS, process_of
from harness.programs import ROOT, listens, wait_for
from harness.prometheus import prometheus

VALUES = {"Passed": 0, "Inconclusive": 2, "Failed": 3}


def value_of(cell):
    return 1 if cell["verdict"] == "Passed" and cell["finished"] is False else VALUES[cell["verdict"]]


def test_the_cronjob_posts_only_what_is_new_and_grafana_has_the_grid(install, airline, stack, tmp_path):
    began, room = time.time(), stack.enter_context(chat())
    operator = install(room.secret, replicas=1, notifications={"secret": "chat", "verdicts": ["Failed", "Passed"]})
    address = operator.get("service", "mcpfault")["spec"]["clusterIP"]
    jobs = [{"job_name": "operator", "static_configs": [{"targets": [f"{address}:8080"]}]}]
    server = stack.enter_context(prometheus(tmp_path, jobs, NODE_ADDRESS))
    airline.url()
    airline.deploy(patient_agent("careful"))

    cron_job, _claim, *rest = yaml.safe_load_all((ROOT / "deploy/gates/sweep-cronjob.yaml").read_text())
    pod = cron_job["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    pod["containers"][0]["args"] += ["--stage-timeout=6s", "--hits=1", "--max-share=100", "--tool=issue_refund"]
    pod["containers"][0]["args"] += ["--fault=malformed-wrongShape", "--fault=error"]
    # The tests' cluster has no provisioner of volumes.
    (volume := tmp_path / "volume").mkdir()
    volume.chmod(0o777)
    pod["volumes"][0] = {"name": "results", "hostPath": {"path": str(volume)}}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "mcpfault-sweep"}, "stringData": room.secret}
    cron_job["spec"]["suspend"] = True
    airline.apply(secret, *rest, cron_job)

    def night(name):
        airline.kubectl("create", "job", name, "--from=cronjob/mcpfault-sweep")

        def ended():
            status = airline.get("job", name)["status"]
            return status if status.get("succeeded") or status.get("failed") else None

        return "succeeded" in wait_for("the Job", ended, 180, 1), airline.kubectl("logs", f"job/{name}").stdout

    succeeded, said = night("first")
    assert succeeded and room.posts == [], said
    airline.deploy(patient_agent("careless"))
    succeeded, said = night("second")
    [post] = room.posts
    assert (
        not succeeded and "1 new finding" in post["text"] and "careless-agent calls issue_refund again" in post["text"]
    )
    succeeded, said = night("third")
    assert succeeded and "0 new, 0 fixed, 1 unchanged" in said and room.posts == [post], said
    assert len(experiments(airline)) == 3

    cells = json.loads((volume / "latest/sweep.json").read_text())["cells"]
    newest = experiments(airline)[-1]["metadata"]["name"]
    wait_for("the last scrape", lambda: server.total(f'mcpfault_sweep_cell{{experiment="{newest}"}}') == 3)
    for agent, failed in [("careful-agent", 0), ("careless-agent", 1)]:
        board = Dashboard("sweep", server, began, namespace=airline.name, agent=agent)
        assert board.choices() == {"namespace": [airline.name], "agent": ["careful-agent", "careless-agent"]}
        own = [cell for cell in cells if cell["agent"] == agent]
        squares = {f"{cell['fault']}/airline-tools: issue_refund": value_of(cell) for cell in own}
        assert board.values("Tools by faults") == [squares] and len(squares) == 2
        counts = [board.values(title) for title in ["Failed", "Inconclusive", "Unfinished", "Passed"]]
        assert counts == [[{"": count}] for count in [failed, 0, 0, 2 - failed]]
        assert board.values("Failed cells") == [
            {f"{newest}/malformed-wrongShape/airline-tools/issue_refund": 3} if failed else {}
        ]
        assert board.values("All agents") == [{"careful-agent": 0, "careless-agent": 1}] and not board.unasked


def test_an_exposed_write_ends_a_sweep_for_good_and_a_halt_stops_one(install, airline, stack, tmp_path):
    operator = install(replicas=1)
    client = Client(airline.url())
    stack.enter_context(
        repeatedly(lambda number: client.call("issue_refund", booking_id=f"BK-{number}", amount_cents=1), 0.3)
    )
    flags = ["-l", "app=airline-tools", "--tool=issue_refund", "--fault=malformed-*", "--stage-timeout=8s"]

    with start_sweep(airline, tmp_path, *flags) as process:
        name = until_it_hits(airline, 1)
        pod = airline.pods("airline-tools")[0]
        os.kill(process_of(pod), signal.SIGKILL)
        results, said = finish(process, tmp_path, 3)
    assert results["traffic"]["exposedIn"] == name and "a hidden write was exposed" in results["summary"], said
    assert len(experiments(airline)) == 2 and not (tmp_path / "sweep-progress.json").exists()

    airline.kubectl("delete", "mfe", "--all")
    wait_for("the dead sidecar's redirect to lapse", lambda: listens(8080, pod["status"]["podIP"]))
    with start_sweep(airline, tmp_path, *flags) as process:
        until_it_hits(airline, 1)
        operator.mcpfault("halt")
        results, said = finish(process, tmp_path, 3)
    assert "halted" in results["summary"] and len(experiments(airline)) == 2, said
