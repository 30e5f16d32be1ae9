"""Fills in a dashboard's variables as Grafana would, and puts its queries to Prometheus."""

import json
import math
import re
import time
from typing import Any

from .programs import ROOT
from .prometheus import Prometheus

# The game day's panels that only a run with spans, or with a model's API, fills.
FROM_SPANS = {
    "Model tokens",
    "Model inflation",
    "Wrong replies",
    "Replies not judged",
    "Tokens by stage",
    "Replies by check",
    "Model tokens over time",
}
FROM_A_MODELS_API = {"Model by agent", "Model requests"}


class Dashboard:
    def __init__(self, name: str, server: Prometheus, began: float, step: int = 4, **variables: str) -> None:
        self.model = json.loads((ROOT / f"charts/mcpfault/dashboards/{name}.json").read_text())
        self.server, self.step = server, step
        self.range = {"start": math.floor(began), "end": math.ceil(time.time()), "step": step}
        self.variables = {"__rate_interval_ms": f"{step}000", "__rate_interval": f"{step}s", "__range": "1h"}
        self.variables |= variables
        self.unasked = {panel["title"]: panel["targets"] for panel in self.model["panels"] if panel["type"] != "row"}

    def filled(self, query: str) -> str:
        for name, value in self.variables.items():
            query = query.replace(f"${name}", value)
        return query

    def series(self, query: str, instant: bool = False) -> dict[str, list[float]]:
        """Each series' values, by its labels' values."""
        if instant:
            found = self.server.ask("query", query=self.filled(query))
        else:
            found = self.server.ask("query_range", query=self.filled(query), **self.range)
        values = {
            "/".join(series["metric"].values()): series.get("values") or [series["value"]] for series in found["result"]
        }
        return {labels: [float(value) for _, value in points] for labels, points in values.items()}

    def panel(self, title: str) -> list[dict[str, list[float]]]:
        return [self.series(target["expr"], target.get("instant")) for target in self.unasked.pop(title)]

    def values(self, title: str) -> list[dict[str, float]]:
        return [{labels: values[0] for labels, values in answer.items()} for answer in self.panel(title)]

    def events(self, title: str) -> list[dict[str, int]]:
        """What the areas under a graph of rates add up to."""
        return [
            {labels: round(sum(rates) * self.step) for labels, rates in answer.items() if any(rates)}
            for answer in self.panel(title)
        ]

    def annotation(self, name: str) -> dict[str, list[float]]:
        return self.series(next(own["expr"] for own in self.model["annotations"]["list"] if own["name"] == name))

    def choices(self) -> dict[str, list[str]]:
        """Of each variable but the data source."""
        return {variable["name"]: self.choices_of(variable) for variable in self.model["templating"]["list"][1:]}

    def choices_of(self, variable: Any) -> list[str]:
        function, query = self.filled(variable["query"])[:-1].split("(", 1)
        if function == "label_values":
            series, label = query.rsplit(", ", 1)
            return sorted(self.server.ask(f"label/{label}/values", **{"match[]": series}))
        found = self.server.ask("query", query=query)["result"]
        lines = [",".join(f'{label}="{value}"' for label, value in series["metric"].items()) for series in found]
        return re.findall(variable["regex"].strip("/"), "\n".join(lines))
