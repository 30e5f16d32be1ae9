"""What a whole sweep of the demo's deployed agents costs them."""

import resource
import tempfile
import time
from pathlib import Path

from harness.deployed import BOTH_SERVERS, agent, done_twice, sweep, verdicts
from harness.experiments import Json
from harness.kube import demo_manifests

from .fleet import installed
from .measure import Table

POLICIES = ["careful", "careless"]
# With this, each makes about 5 calls a second.
FLAGS = ["--billing-url=http://billing-tools:8080/mcp", "--pause-ms=660"]


def deployed() -> Table:
    with installed("deployed") as (namespace, _), tempfile.TemporaryDirectory() as directory:
        namespace.deploy(*demo_manifests("airline"), *demo_manifests("billing"))
        for service in ["airline-tools", "billing-tools"]:
            namespace.url(service)
        namespace.deploy(*(agent(policy, *FLAGS) for policy in POLICIES))

        def calls_so_far() -> list[Json]:
            lines = [line for policy in POLICIES for line in namespace.log(f"deployment/{policy}-agent")]
            return [line for line in lines if "tool" in line]

        calls_before, began, cpu_before = len(calls_so_far()), time.monotonic(), cpu_of_children()
        results, said = sweep(namespace, Path(directory), "-l", BOTH_SERVERS, status=1)
        seconds, cpu = time.monotonic() - began, cpu_of_children() - cpu_before
        made = calls_so_far()
        calls = len(made) - calls_before
        print(said)
        assert results["findings"][0]["agent"] == "careless-agent" and not done_twice(namespace)
        assert "Failed" not in verdicts(results, "careful-agent").values()

    traffic = results["traffic"]
    figures = {
        "Cells tried": f"{sum(bool(cell['hits']) for cell in results['cells'])}",
        "Requests hit, of those announced": f"{traffic['hitRequests']} of {traffic['plannedRequests']}",
        "Calls hit": f"{traffic['hitCalls']} of {calls:,} ({traffic['hitCalls'] / calls:.1%})",
        "New writes held back": f"{sum(is_held_back(call) for call in made)}",
        "Seconds": f"{seconds:.0f}",
        "The command's CPU": f"{cpu:.1f} s",
    }
    return [list(figures), list(figures.values())]


def is_held_back(call: Json) -> bool:
    """Whether the guard took a first attempt for a retry."""
    return bool(call["attempt"] == 1 and call["text"].startswith("Not sent"))


def cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
