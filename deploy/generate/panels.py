"""Grafana panels and variables, in the few shapes that the dashboards use."""

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

SOURCE = options.DataSourceRef(type_val="prometheus", uid="${datasource}")
COLOURS = {"Passed": "green", "Failed": "red", "Inconclusive": "orange", "Undecided": "text"}

# A title, a query and a Grafana unit.
Column = tuple[str, str, str]


def board(uid: str, title: str, since: str) -> dashboard.Dashboard:
    source = dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
    others = dashboard.DashboardLink("mcpfault").type(model.DashboardLinkType.DASHBOARDS).tags(["mcpfault"])
    started = dashboard.Dashboard(title).uid(uid).tags(["mcpfault"]).time(since, "now").refresh("10s")
    return started.tooltip(model.DashboardCursorSync.CROSSHAIR).link(others.keep_time(True)).with_variable(source)


def variable(name: str, series: str, label: str, many: bool) -> dashboard.QueryVariable:
    made = dashboard.QueryVariable(name).label(name.capitalize()).datasource(SOURCE)
    made.query(f"label_values({series}, {label})").refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
    if many:
        everything = model.VariableOption(selected=True, text="All", value="$__all")
        made.multi(True).include_all(True).all_value(".*").current(everything)
    return made.sort(model.VariableSort.ALPHABETICAL_ASC)


def newest_first(label: str, start_times: str) -> dashboard.QueryVariable:
    """A choice of runs. Grafana opens on the first."""
    made = dashboard.QueryVariable(label).label(label.capitalize()).datasource(SOURCE)
    made.query(f"query_result(sort_desc(max by ({label}) (last_over_time({start_times}[$__range]))))")
    made.regex(f'/{label}="([^"]+)"/').refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
    return made.sort(model.VariableSort.DISABLED)


def query(expression: str, legend: str = "", reference: str = "A") -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(SOURCE).expr(expression).legend_format(legend).ref_id(reference)


def tile(title: str, description: str, expression: str, *steps: tuple[float | None, str]) -> stat.Panel:
    levels = [model.Threshold(value, colour) for value, colour in steps or [(None, "text")]]
    thresholds = dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(levels)
    panel = stat.Panel().title(title).description(description).datasource(SOURCE).span(4).height(4).no_value("-")
    panel.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"])).graph_mode(options.BigValueGraphMode.NONE)
    return panel.thresholds(thresholds).with_target(query(expression).instant())


def yes_or_no(title: str, description: str, expression: str) -> stat.Panel:
    """For a query that gives 1 when something needs attention."""
    return tile(title, description, expression, (None, "green"), (1, "orange")).unit("bool_yes_no")


def label_tile(title: str, description: str, expression: str, *labels: str) -> stat.Panel:
    """Shows the values of some labels, in its colour if it is a verdict."""
    legend = " ".join(f"{{{{{label}}}}}" for label in labels)
    panel = tile(title, description, expression).targets([query(expression, legend).instant()])
    for name, colour in COLOURS.items() if "verdict" in labels else []:
        panel.override_by_name(name, [model.DynamicConfigValue("color", {"mode": "fixed", "fixedColor": colour})])
    return panel.text_mode(options.BigValueTextMode.NAME)


def graph(title: str, description: str, unit: str, *lines: tuple[str, str]) -> timeseries.Panel:
    """Each line is a query and its legend."""
    panel = timeseries.Panel().title(title).description(description).datasource(SOURCE).unit(unit).min(0)
    panel.span(8).height(8).fill_opacity(10)
    panel.legend(common.VizLegendOptions().show_legend(True).placement(options.LegendPlacement.BOTTOM))
    return panel.targets([query(*line, reference=chr(65 + i)).range() for i, line in enumerate(lines)])


def grid(title: str, description: str, *columns: Column) -> table.Panel:
    """Joins the queries on their labels. A column with no title only brings its labels."""
    panel = table.Panel().title(title).description(description).datasource(SOURCE).span(12).height(8).no_value("-")
    names, hidden = {}, {"Time": True}
    for i, (name, expression, unit) in enumerate(columns):
        panel.with_target(query(expression, reference=chr(65 + i)).instant().format(PromQueryFormat.TABLE))
        field = f"Value #{chr(65 + i)}" if len(columns) > 1 else "Value"
        if name:
            names[field] = name
            panel.override_by_name(name, [model.DynamicConfigValue("unit", unit)])
        else:
            hidden[field] = True
    organize = model.DataTransformerConfig("organize", options={"excludeByName": hidden, "renameByName": names})
    return panel.transformations([model.DataTransformerConfig("merge", options={}), organize])
