"""The queries that the dashboards and the alerts are built from.

Each first takes the `max` by a series' own labels, so that it counts once however many replicas have served it.
An experiment that is deleted and applied again keeps its labels, so its runs are told apart by when they started.
"""

RUN = "target_namespace, experiment"
CELL = f"{RUN}, stage, server, agent, tool"

# How long a series may go unscraped, as when another operator takes over, and still be compared with itself.
GAP_SECONDS = 120
STARTED = f"max by ({RUN}) (mcpfault_start_time_seconds)"


def of_newest_run(series: str) -> str:
    """Leaves out the samples of any earlier run of the same name in the dashboard's range."""
    now = f"max by ({RUN}) (mcpfault_start_time_seconds @ end())"
    newest = f"({now} or last_over_time({STARTED}[$__range:1m] @ end()))"
    return f"{series} unless on ({RUN}) ({STARTED} != {newest})"


def latest(series: str, labels: str) -> str:
    """The value now or, for a run whose series have been dropped, the last one in the dashboard's range."""
    earlier = f"max by ({labels}) ({of_newest_run(series)})"
    return f"(max by ({labels}) ({series}) or last_over_time({earlier}[$__range:1m]))"


def growth(series: str, labels: str, window: str, seconds: str) -> str:
    """Like `increase`, but a series that is born in the window counts from zero, so that no first event is lost.

    After a longer gap in scraping, it cannot be known whether a series is new. There is then no value.
    `seconds` is the length of the window.
    """

    def earlier(what: str, by: str) -> str:
        return f"max by ({by}) (last_over_time({what}[{GAP_SECONDS}s] offset {window}))"

    now, started_then = f"max by ({labels}) ({series})", earlier("mcpfault_start_time_seconds", RUN)
    is_another_run = f"({STARTED} != {started_then})"
    was_unscraped = f"(time() - {STARTED} > {seconds} + {GAP_SECONDS} unless {started_then})"
    grown = f"clamp_min({now} - {earlier(series, labels)}, 0)"
    return f"(({grown} unless on ({RUN}) {is_another_run}) or ({now} unless on ({RUN}) {was_unscraped}))"
