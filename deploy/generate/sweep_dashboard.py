"""The dashboard of sweeps: one agent's tools by faults."""

from grafana_foundation_sdk.builders import dashboard, table
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

from panels import SOURCE, board, grid, query, tile, variable

# The values of mcpfault_sweep_cell, from 0.
RESULTS = [("Passed", "green"), ("Unfinished", "blue"), ("Inconclusive", "orange"), ("Failed", "red")]
FAILED = len(RESULTS) - 1


def squares(cells: str) -> table.Panel:
    """A row for each tool and a column for each fault. The same tool on two servers has two rows."""
    with_rows = f'max by (row, fault) (label_join({cells}, "row", ": ", "server", "tool"))'
    fields = {"rowField": "row", "columnField": "fault", "valueField": "Value", "emptyValue": "null"}
    names = {
        str(value): model.ValueMappingResult(text=text, color=colour, index=value)
        for value, (text, colour) in enumerate(RESULTS)
    }
    panel = table.Panel().title("Tools by faults").datasource(SOURCE).span(24).height(12).no_value(" ")
    panel.description("As the latest sweep of each left it. An empty square has not been tried, or does not suit.")
    panel.with_target(query(with_rows).instant().format(PromQueryFormat.TABLE))
    panel.transformations([model.DataTransformerConfig("groupingToMatrix", options=fields)])
    coloured = model.DynamicConfigValue("custom.cellOptions", {"type": "color-text"})
    return panel.mappings([model.ValueMap(options=names)]).override_by_field_type("number", [coloured])


def sweep() -> dashboard.Dashboard:
    of_namespace = 'mcpfault_sweep_cell{target_namespace="$namespace"}'
    of_agent = 'mcpfault_sweep_cell{target_namespace="$namespace", agent="$agent"}'
    # Two replicas may both have served a cell within Prometheus's look-back.
    cells = f"max by (server, tool, fault) ({of_agent})"
    made = board("mcpfault-sweep", "mcpfault / Sweep", "now-1h").refresh("1m")
    made.with_variable(variable("namespace", "mcpfault_sweep_cell", "target_namespace", False))
    made.with_variable(variable("agent", of_namespace, "agent", False))

    made.with_row(dashboard.Row("Where does this agent break?"))
    for value, (title, colour) in reversed(list(enumerate(RESULTS))):
        counted = f"count({cells} == {value}) or 0 * count({cells})"
        made.with_panel(tile(title, "Cells of this agent.", counted, (None, "text"), (1, colour)).span(6))
    made.with_panel(squares(cells))

    made.with_row(dashboard.Row("What has failed?"))
    failed = f"max by (server, tool, fault, experiment) ({of_agent}) == {FAILED}"
    made.with_panel(grid("Failed cells", "For the evidence: mcpfault report EXPERIMENT.", ("", failed, "")))
    by_agent = f"sum by (agent) (max by (agent, server, tool, fault) ({of_namespace}) == bool {FAILED})"
    return made.with_panel(grid("All agents", "Of the namespace.", ("Failed cells", by_agent, "none")))
