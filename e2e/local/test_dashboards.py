"""The dashboards: against Grafana's schema, and on histories that take too long to make live, in a real Prometheus."""

import copy
import json
import subprocess
import time

import pytest

from harness.dashboard import Dashboard
from harness.grafana import schema_errors
from harness.programs import ROOT, program
from harness.prometheus import prometheus


class History:
    """A scrape every 15 s, from 40 minutes ago."""

    def __init__(self):
        self.began, self.samples = int(time.time() // 60 - 40) * 60, {}

    def add(self, experiment, second, metric, value, **labels):
        labels = {"target_namespace": "n", "experiment": experiment} | labels
        series = "mcpfault_" + metric + "{" + ",".join(f'{name}="{value}"' for name, value in labels.items()) + "}"
        self.samples.setdefault(series, []).append(f"{series} {value} {self.began + second}")

    def run(self, experiment, first, last, agent, verdict, gap=range(0)):
        """From one minute to another. Its agent makes one retry for each scrape. Its stage `blink` lasts 2 s."""
        for count, second in enumerate(range(first * 60, last * 60, 15), 1):
            if second // 60 in gap:
                continue
            self.add(experiment, second, "start_time_seconds", self.began + first * 60 - 5)
            self.add(experiment, second, "stage_start_time_seconds", self.began + first * 60 - 5, stage="blink")
            self.add(experiment, second, "stage_duration_seconds", 2, stage="blink")
            self.add(experiment, second, "retries_total", count, agent=agent, tool="t", stage="s")
            self.add(experiment, second, "refused_total", 2 * count, agent=agent, tool="t", stage="s")
            self.add(experiment, second, "check_result", 1, check=f"check-of-{agent}", result=verdict)
        return count


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    directory, history = tmp_path_factory.mktemp("history"), History()
    counts = {
        "old": history.run("again", 1, 10, "old", "Failed"),
        "new": history.run("again", 20, 30, "new", "Passed"),
        "gap": history.run("gap", 2, 30, "gap", "Passed", gap=range(10, 20)),
        "rerun": history.run("rerun", 25, 30, "rerun", "Passed"),
    }
    text = "".join(f"{sample}\n" for series in sorted(history.samples) for sample in history.samples[series])
    (directory / "history").write_text(text + "# EOF\n")
    command = [program("promtool"), "tsdb", "create-blocks-from", "openmetrics", "history", "data"]
    subprocess.run(command, cwd=directory, check=True, stdout=subprocess.DEVNULL)
    with prometheus(directory, []) as server:

        def board(experiment):
            chosen = {"namespace": "n", "experiment": experiment, "agent": ".*", "tool": ".*"}
            return Dashboard("game-day", server, history.began, step=60, **chosen)

        yield board, counts, history.began


def test_only_the_newest_run_of_a_name_is_summed_up(history):
    board, counts, _ = history
    assert board("again").values("Checks") == [{"check-of-new/Passed": 1}]
    assert board("again").values("By agent")[2] == {"new": counts["new"]}


def test_the_newest_experiment_is_offered_first(history):
    assert history[0]("again").choices()["experiment"] == ["rerun", "again", "gap"]


def test_a_stage_that_no_scrape_saw_running_is_shown(history):
    board, _, began = history
    at = (began + 25 * 60 - 5) * 1000
    assert board("rerun").values("Stages") == [{"blink": at}, {"blink": 2}]
    assert set(board("rerun").annotation("Stage starts")["rerun/blink"]) == {at}


def test_a_gap_in_scraping_is_not_taken_for_growth(history):
    board, counts, _ = history
    [rates] = board("gap").panel("Retries")
    assert max(rates["gap"]) == pytest.approx(1 / 15)
    assert board("rerun").events("Retries") == [{"rerun": counts["rerun"]}]
    assert board("rerun").events("Refusals") == [{"t": 2 * counts["rerun"]}]


BOARDS = [json.loads(path.read_text()) for path in sorted((ROOT / "charts/mcpfault/dashboards").glob("*.json"))]


def test_each_dashboard_meets_grafanas_own_schema(tmp_path):
    assert len(BOARDS) == 3 and not schema_errors(BOARDS, tmp_path)


def test_that_check_finds_a_wrong_field_and_a_wrong_value(tmp_path):
    board = copy.deepcopy(BOARDS[0])
    panels = {panel["type"]: panel for panel in board["panels"]}
    panels["timeseries"]["options"]["legend"]["placement"] = "beneath"
    panels["stat"]["gridPosition"] = {}
    errors = schema_errors([board], tmp_path)
    assert "beneath" in errors and "gridPosition" in errors


def test_every_graph_has_the_stages_marked():
    with_graphs = [board for board in BOARDS if any(panel["type"] == "timeseries" for panel in board["panels"])]
    assert len(with_graphs) == 2
    for board in with_graphs:
        [marks] = [own for own in board["annotations"]["list"] if own["name"] == "Stage starts"]
        # Grafana draws an annotation on each graph that its filter does not leave out.
        assert marks["enable"] and marks["useValueForTime"] and "filter" not in marks
