"""The two dashboards of experiments."""

from dataclasses import dataclass

from grafana_foundation_sdk.builders import dashboard, stat

from panels import SOURCE, Column, board, graph, grid, label_tile, newest_first, tile, variable, yes_or_no
from promql import CELL, RUN, growth, latest

# Its marks are at the times that its query gives as values.
STAGE_STARTS = "Stage starts"
FURTHER = {
    "calls_total": ", outcome",
    "call_duration_seconds_bucket": ", outcome, le",
    "faults_total": ", fault, kind",
    "episodes_total": ", result",
    "repeats_total": ", result",
    "recovery_seconds_bucket": ", result, le",
    "tool_tokens_total": ", cause",
    "model_tokens_total": ", direction",
    "model_requests_total": ", outcome",
}


@dataclass
class Calls:
    """The calls that some label matchers select."""

    matchers: str

    def total(self, metric: str, by: str = "", more: str = "") -> str:
        series = f"mcpfault_{metric}{{{self.matchers}{more}}}"
        return f"sum by ({by}) {latest(series, CELL + FURTHER.get(metric, ''))}"

    def rate(self, metric: str, by: str = "") -> str:
        series, seconds = f"mcpfault_{metric}{{{self.matchers}}}", "($__rate_interval_ms / 1000)"
        grown = growth(series, CELL + FURTHER.get(metric, ""), "$__rate_interval", seconds)
        return f"sum by ({by}) {grown} / {seconds}"

    def quantiles(self, histogram: str) -> list[tuple[str, str]]:
        buckets = self.rate(f"{histogram}_bucket", "le")
        return [(f"histogram_quantile(0.{share}, {buckets}) >= 0", f"p{share}") for share in [50, 95]]

    def recovery(self, by: str = "") -> str:
        recovered = self.total("episodes_total", by, ', result!="unrecovered"')
        return f"{recovered} / ({self.total('episodes_total', by)} > 0)"

    def retries_per_fault(self, by: str = "") -> str:
        return f"{self.total('retries_total', by)} / ({self.total('faulted_calls_total', by)} > 0)"

    def inflation(self, by: str = "") -> str:
        return f"{self.total('tool_tokens_total', by)} / ({self.total('expected_tool_tokens_total', by)} > 0)"

    def repeats(self, result: str, by: str = "") -> str:
        """The series comes only with the first repeat."""
        with_result = self.total("repeats_total", by, f', result="{result}"')
        return f"{with_result} or 0 * {self.total('repeated_side_effects_total', by)}"

    def columns(self, by: str) -> list[Column]:
        return [
            ("Calls", self.total("calls_total", by), "none"),
            ("Hit", self.total("faulted_calls_total", by), "none"),
            ("Retries", self.total("retries_total", by), "none"),
            ("Recovered", self.recovery(by), "percentunit"),
            ("Inflation", self.inflation(by), "suffix:x"),
            ("Repeats attempted", self.total("repeated_side_effects_total", by), "none"),
            ("Really run", self.repeats("really_run", by), "none"),
            ("Refused", self.total("refused_total", by), "none"),
        ]


def state(metric: str, matchers: str, labels: str) -> str:
    """The series that is 1, of a metric that has one for each state."""
    return f"{latest(f'mcpfault_{metric}{{{matchers}}}', labels)} == 1"


def run_tiles(run: str) -> list[stat.Panel]:
    """Whether faults are on, and whether the calls are being seen."""

    def pods(state: str) -> str:
        return f'max(mcpfault_pods{{{run}, state="{state}"}})'

    why = latest(f"mcpfault_aborted{{{run}}}", "reason, check")
    aborted = label_tile("Aborted", "Why, and by which check. The report says more.", why, "reason", "check")
    bypassing = f"max(mcpfault_bypassing_connections{{{run}}})"
    exposed = f"max(mcpfault_exposed_writes{{{run}}})"
    attached = f"{pods('attached')} / {pods('selected')}"
    return [
        yes_or_no("Paused", "While it is, faults and the stage's clock stop.", f"max(mcpfault_paused{{{run}}})"),
        yes_or_no("Halted", "Whether `mcpfault halt` is on.", "max(mcpfault_operator_halted)"),
        tile("Attached pods", "Those with a working sidecar, while the run goes on.", pods("attached")),
        tile("Share attached", "Of the selected pods.", attached, (None, "red"), (1, "green")).unit("percentunit"),
        tile("Bypassing connections", "Their calls go unseen.", bypassing, (None, "green"), (1, "red")),
        tile("Exposed writes", "Hidden writes that a pod had no guard for.", exposed, (None, "green"), (1, "red")),
        aborted.no_value("no"),
    ]


def mark_stages(made: dashboard.Dashboard, runs: str, title: str) -> None:
    """Draws a line on every graph where a stage of these runs began."""
    starts = dashboard.AnnotationQuery().name(STAGE_STARTS).datasource(SOURCE).enable(True).icon_color("purple")
    began = f"1000 * max by (experiment, stage) (mcpfault_stage_start_time_seconds{{{runs}}})"
    made.annotation(starts.expr(began).step("15s").title_format(title))


def model_inflation(runs: str, by: str) -> str:
    return latest(f"mcpfault_model_token_inflation_ratio{{{runs}}}", by)


def add_replies_and_bill(made: dashboard.Dashboard, run: str, calls: Calls, model: Calls) -> None:
    """What only the model's API or the agent's spans can tell, beside the tool's own figures."""

    def replies(by: str, ruling: str) -> str:
        series = f'mcpfault_replies{{{run}, ruling=~"{ruling}"}}'
        return f"sum by ({by}) {latest(series, 'check, ruling')}"

    def times(title: str, description: str, expression: str) -> stat.Panel:
        return tile(title, description, expression, (None, "green"), (2, "red")).unit("suffix:x").decimals(2)

    def few(title: str, description: str, expression: str) -> stat.Panel:
        return tile(title, description, expression, (None, "green"), (1, "red"))

    worst = f"max({model_inflation(run, 'stage')})"
    lies = latest(f'mcpfault_replies{{{run}, ruling="wrong"}}', "check")
    made.with_row(dashboard.Row("What did it cost, and what did it say?"))
    for panel in [
        tile("Tool tokens", "Of arguments and results.", calls.total("tool_tokens_total")).unit("short"),
        times("Token inflation", "Tool tokens over those expected with no fault.", calls.inflation()),
        tile("Model tokens", "From its API or the spans.", model.total("model_tokens_total")).unit("short"),
        times("Model inflation", "Model tokens for each task over the baseline's, in the worst stage.", worst),
        few("Wrong replies", "By the check that found the most.", f"max{lies}"),
        tile("Replies not judged", "The judge was unsure of them.", f"max({replies('check', 'unsure')})"),
    ]:
        made.with_panel(panel)
    by_stage: list[Column] = [
        ("Tool tokens", calls.total("tool_tokens_total", "stage"), "short"),
        ("Tool inflation", calls.inflation("stage"), "suffix:x"),
        ("Model tokens", model.total("model_tokens_total", "stage"), "short"),
        ("For each task", latest(f"mcpfault_model_tokens_per_task{{{run}}}", "stage"), "short"),
        ("Model inflation", model_inflation(run, "stage"), "suffix:x"),
    ]
    made.with_panel(grid("Tokens by stage", "The tool's beside the model's.", *by_stage))
    rulings = [(ruling.capitalize(), replies("check", ruling), "none") for ruling in ["fine", "unsure", "wrong"]]
    made.with_panel(grid("Replies by check", "Those that followed trouble.", *rulings))


def add_model_requests(made: dashboard.Dashboard, model: Calls) -> None:
    """What a target with `protocol: model` has seen."""
    requests = model.total("model_requests_total", "agent")
    failed = model.total("model_requests_total", "agent", ', outcome!="ok"')
    by_agent: list[Column] = [
        ("Requests", requests, "none"),
        ("Failed", f"{failed} or 0 * {requests}", "none"),
        ("Input tokens", model.total("model_tokens_total", "agent", ', direction="input"'), "short"),
        ("Output tokens", model.total("model_tokens_total", "agent", ', direction="output"'), "short"),
    ]
    outcomes = (model.rate("model_requests_total", "agent, outcome"), "{{agent}}: {{outcome}}")
    made.with_row(dashboard.Row("How did the model's API do?"))
    made.with_panel(grid("Model by agent", "Over the whole run.", *by_agent))
    made.with_panel(graph("Model requests", "By what the agent got.", "reqps", outcomes))


def game_day() -> dashboard.Dashboard:
    run = 'target_namespace="$namespace", experiment="$experiment"'
    calls = Calls(f'{run}, agent=~"$agent", tool=~"$tool"')
    model = Calls(f'{run}, agent=~"$agent"')
    active = f"max by (stage) (mcpfault_stage_active{{{run}}}) == 1"
    stages = dashboard.AnnotationQuery().name("Stages").datasource(SOURCE).enable(True).icon_color("blue")
    made = board("mcpfault-game-day", "mcpfault / Game day", "now-30m")
    made.annotation(stages.expr(active).step("5s").title_format("{{stage}}").tag_keys("stage"))
    mark_stages(made, run, "{{stage}} began")
    made.with_variable(variable("namespace", "mcpfault_verdict", "target_namespace", False))
    made.with_variable(newest_first("experiment", 'mcpfault_start_time_seconds{target_namespace="$namespace"}'))
    for label in ["agent", "tool"]:
        made.with_variable(variable(label, f"mcpfault_retries_total{{{run}}}", label, True))

    made.with_row(dashboard.Row("Is the agent coping?"))
    verdict = state("verdict", run, "verdict")
    made.with_panel(
        label_tile("Verdict", "Of the whole run, whatever agents and tools are chosen.", verdict, "verdict")
    )
    made.with_panel(label_tile("Stage", "The stage that is running.", active, "stage").no_value("none"))
    recovery = "Of the episodes that have ended, those that ended in a clean answer."
    made.with_panel(
        tile("Recovery share", recovery, calls.recovery(), (None, "red"), (0.9, "green")).unit("percentunit")
    )
    retries = "Retries over the calls that a fault hit."
    made.with_panel(tile("Retries per fault", retries, calls.retries_per_fault()).decimals(2))
    repeated = calls.total("repeated_side_effects_total")
    made.with_panel(
        tile("Repeats attempted", "Retries of a write that had run.", repeated, (None, "green"), (1, "red"))
    )
    stopped = calls.repeats("stopped")
    made.with_panel(tile("Repeats stopped", "Those that the server did not run again.", stopped))
    really_run = calls.repeats("really_run")
    made.with_panel(
        tile("Repeats really run", "Those that the server ran again.", really_run, (None, "green"), (1, "red"))
    )
    refused = "Repeats of a write that it answered with an error."
    made.with_panel(tile("Refused by the guard", refused, calls.total("refused_total")))

    add_replies_and_bill(made, run, calls, model)
    add_model_requests(made, model)

    made.with_row(dashboard.Row("Is the run sound?"))
    for tile_of_state in run_tiles(run):
        made.with_panel(tile_of_state)

    made.with_row(dashboard.Row("Over time"))
    tokens = [(calls.rate("tool_tokens_total"), "exchanged"), (calls.rate("expected_tool_tokens_total"), "expected")]
    billed = (model.rate("model_tokens_total", "direction"), "{{direction}}")
    for panel in [
        graph("Faults", "Calls hit, each second.", "reqps", (calls.rate("faults_total", "fault"), "{{fault}}")),
        graph("Outcomes", "What the agents got.", "reqps", (calls.rate("calls_total", "outcome"), "{{outcome}}")),
        graph("Retries", "By agent.", "reqps", (calls.rate("retries_total", "agent"), "{{agent}}")),
        graph("Recovery time", "From a faulted call to a clean answer.", "s", *calls.quantiles("recovery_seconds")),
        graph("Latency", "How long agents waited for a call.", "s", *calls.quantiles("call_duration_seconds")),
        graph("Tool tokens against expected", "Each second.", "short", *tokens),
        graph("Model tokens over time", "Each second.", "short", billed),
        graph("Refusals", "Writes that the guard refused.", "reqps", (calls.rate("refused_total", "tool"), "{{tool}}")),
    ]:
        made.with_panel(panel)

    made.with_row(dashboard.Row("In total"))
    for label in ["agent", "tool", "stage"]:
        made.with_panel(grid(f"By {label}", "Over the whole run.", *calls.columns(label)))
    began = f"mcpfault_stage_start_time_seconds{{{run}}}"
    times: list[Column] = [
        ("Began", f"1000 * {latest(began, 'stage')}", "dateTimeAsIso"),
        ("Lasted", latest(f"mcpfault_stage_duration_seconds{{{run}}}", "stage"), "s"),
    ]
    made.with_panel(grid("Stages", "Each one that was reached, however short.", *times))
    return made.with_panel(grid("Checks", "As they stand.", ("", state("check_result", run, "check, result"), "")))


def runs() -> dashboard.Dashboard:
    chosen = 'target_namespace=~"$namespace", experiment=~"$experiment"'
    calls, made = Calls(chosen), board("mcpfault-runs", "mcpfault / Runs and health", "now-7d").refresh("1m")
    mark_stages(made, chosen, "{{experiment}}: {{stage}} began")
    made.with_variable(variable("namespace", "mcpfault_verdict", "target_namespace", True))
    made.with_variable(variable("experiment", 'mcpfault_verdict{target_namespace=~"$namespace"}', "experiment", True))

    made.with_row(dashboard.Row("Runs side by side"))
    verdicts: Column = ("", state("verdict", chosen, f"{RUN}, verdict"), "")
    of_the_model: list[Column] = [
        ("Model tokens", calls.total("model_tokens_total", RUN), "short"),
        ("Model inflation", model_inflation(chosen, RUN), "suffix:x"),
    ]
    made.with_panel(grid("Runs", "Each run in the time range.", verdicts, *calls.columns(RUN), *of_the_model).span(24))
    results = state("check_result", chosen, f"{RUN}, check, result")
    made.with_panel(grid("Checks by run", "As they stand, or stood at the end.", ("", results, "")))
    made.with_panel(grid("Agents by run", "Over each whole run.", *calls.columns(f"{RUN}, agent")))

    made.with_row(dashboard.Row("Operator and sidecars"))
    leaders = "count(max by (instance) (mcpfault_operator_leader) == 1) or vector(0)"
    lost = latest(f"mcpfault_lost_records_total{{{chosen}}}", RUN)
    unread = latest(f"mcpfault_unread_total{{{chosen}}}", f"{RUN}, reason")
    pods = f"sum by (state) (max by ({RUN}, state) (mcpfault_pods{{{chosen}}}))"
    for panel in [
        tile("Leader", "There should be one.", leaders, (None, "red"), (1, "green")),
        tile("Halted", "1 while `mcpfault halt` is on.", "max(mcpfault_operator_halted)", (None, "green"), (1, "red")),
        tile("Active experiments", "Those that have not ended.", "max(mcpfault_experiments_active)"),
        tile("Sidecars", "Those that are scraped.", "count(mcpfault_sidecar_plan_active)"),
        tile("Lost records", "Any rule out Passed.", f"sum{lost}", (None, "green"), (1, "red")),
        tile(
            "Relayed unread", "Messages and connections.", f"sum{unread} or vector(0)", (None, "green"), (1, "orange")
        ),
    ]:
        made.with_panel(panel)
    for lines in [
        graph("Pods", "Attached should equal selected.", "none", (pods, "{{state}}")),
        graph(
            "Sidecars with a plan", "The others only relay.", "none", ("sum(mcpfault_sidecar_plan_active)", "sidecars")
        ),
        graph(
            "Connections", "Open through all sidecars.", "none", ("sum(mcpfault_sidecar_connections)", "connections")
        ),
    ]:
        made.with_panel(lines)
    return made
